"""Makes the tasks of a step take turns where their even shares of the memory are too small, as for a huge row."""

import threading


class SharedMemory:
    """A number of bytes that tasks reserve parts of. A task that is alone gets whatever it asks for."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._reserved: dict[object, int] = {}
        self._changed = threading.Condition()

    def reserve(self, task: object, size: int) -> None:
        """Raise a task's reservation to `size` bytes, and wait if the others leave too little."""
        with self._changed:
            if size <= self._reserved.get(task, 0):
                return
            # A task holds nothing while it waits, or two that both need more would wait for each other.
            self._reserved.pop(task, None)
            if not self._has_room_for(size):
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._has_room_for(size))
            self._reserved[task] = size

    def _has_room_for(self, size: int) -> bool:
        return not self._reserved or sum(self._reserved.values()) + size <= self._size

    def release(self, task: object) -> None:
        with self._changed:
            self._reserved.pop(task, None)
            self._changed.notify_all()
