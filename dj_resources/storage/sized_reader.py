"""The position in a read-only file whose size is known."""

import io


class SizedReader(io.RawIOBase):
    """A seekable file of `size` bytes. A subclass implements `readinto`, which starts at `_position` and moves it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position
