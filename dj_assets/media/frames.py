"""Decodes a few frames of a video, with FFmpeg through PyAV."""

from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import Any

import av
from PIL.Image import Image

from dj_assets.media.containers import open_container, video_stream_of
from dj_assets.media.files import BrokenMedia, MediaFile


def sample_frames(file: MediaFile, count: int | None) -> Generator[Image]:
    """Yield `count` frames from the first to the last, or the middle one. If it is None, yield every key frame."""
    with open_container(file) as container:
        stream = video_stream_of(container)
        frames = _key_frames(container, stream) if count is None else _even_frames(container, stream, count)
        try:
            for frame in frames:
                yield frame.to_image().rotate(frame.rotation, expand=True)
        except av.FFmpegError as error:
            raise BrokenMedia("its frames are damaged or cut off") from error


def _key_frames(container: Any, stream: Any) -> Iterator[Any]:
    stream.codec_context.skip_frame = "NONKEY"
    return (frame for frame in container.decode(stream) if frame.key_frame)


def _even_frames(container: Any, stream: Any, count: int) -> Iterator[Any]:
    """Yield the first frame at or after each of some evenly spaced times, or the last frame if there is none."""
    if stream.duration is None and container.duration is None:
        raise BrokenMedia("its header does not say how long it is")
    duration = stream.duration or Fraction(container.duration, av.time_base) / stream.time_base
    shares = [Fraction(number, count - 1) for number in range(count)] if count > 1 else [Fraction(1, 2)]
    for share in shares:
        time = (stream.start_time or 0) + share * duration
        container.seek(int(time), stream=stream)
        frame = None
        for frame in container.decode(stream):
            if frame.pts is not None and frame.pts >= time:
                break
        if frame is not None:
            yield frame
