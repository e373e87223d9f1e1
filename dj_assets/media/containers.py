"""Reads what the header of an audio or video file says of it, with FFmpeg through PyAV."""

import io
from typing import Any, NamedTuple

import av

from dj_assets.media.files import BrokenMedia, MediaFile

OPEN_OPTIONS = {"format_whitelist": "aac,avi,flac,flv,matroska,mov,mp3,mpeg,ogg,wav", "protocol_whitelist": "none"}
"""FFmpeg also reads playlists, with which a row could make it open other files and addresses."""


class AudioHeader(NamedTuple):
    seconds: float | None
    sample_rate: int


class VideoHeader(NamedTuple):
    seconds: float | None
    short_side: int
    long_side: int
    frame_rate: float | None


def read_audio_header(file: MediaFile) -> AudioHeader:
    with open_container(file) as container:
        streams = [stream for stream in container.streams.audio if stream.codec_context and stream.sample_rate]
        if not streams:
            raise BrokenMedia("it has no audio stream that can be read")
        return AudioHeader(_seconds(container, streams[0]), streams[0].sample_rate)


def read_video_header(file: MediaFile) -> VideoHeader:
    with open_container(file) as container:
        stream = video_stream_of(container)
        short_side, long_side = sorted((stream.width, stream.height))
        rate = stream.average_rate or stream.guessed_rate
        return VideoHeader(_seconds(container, stream), short_side, long_side, round(float(rate), 3) if rate else None)


def open_container(file: MediaFile) -> av.container.InputContainer:
    try:
        return av.open(io.BytesIO(file.content), "r", container_options=OPEN_OPTIONS, metadata_errors="replace")
    except (av.FFmpegError, ValueError) as error:  # A damaged header can also make it seek to before the start.
        raise BrokenMedia("its header is damaged, cut off or of an unknown format") from error


def video_stream_of(container: av.container.InputContainer) -> Any:
    streams = [stream for stream in container.streams.video if _is_moving_picture(stream)]
    if not streams:
        raise BrokenMedia("it has no video stream that can be read")
    return streams[0]


def _is_moving_picture(stream: Any) -> bool:
    is_cover_art = stream.disposition & av.stream.Disposition.attached_pic
    return bool(stream.codec_context and stream.width and stream.height and not is_cover_art)


def _seconds(container: av.container.InputContainer, stream: Any) -> float | None:
    """Return None for a recording whose header was never completed."""
    if stream.duration is not None:
        return round(float(stream.duration * stream.time_base), 3)
    return None if container.duration is None else round(container.duration / av.time_base, 3)
