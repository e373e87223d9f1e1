"""The filters of audio and video. They read only the header of a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from dj_assets.filters.base import bounded
from dj_assets.filters.media import MediaFilter
from dj_assets.media.files import MediaFile

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.media.documents import MediaDocuments


class _HeaderFilter(MediaFilter):
    """Its signals are named as the fields of `AudioHeader` or `VideoHeader` are."""

    def measure_file(self, file: MediaFile, docs: MediaDocuments) -> Sequence[Any]:
        from dj_assets.media.containers import read_audio_header, read_video_header

        header = read_audio_header(file) if self.kind == "audio" else read_video_header(file)
        return [getattr(header, name) for name in self.signal_types]


class _DurationFilter(_HeaderFilter):
    signal_types: ClassVar[Mapping[str, type]] = {"seconds": float}

    min_seconds: NonNegativeFloat | None = None
    """The shortest duration to keep."""
    max_seconds: NonNegativeFloat | None = None
    """The longest duration to keep."""

    def value_checks(self) -> Mapping[str, pl.Expr]:
        return bounded(seconds=(self.min_seconds, self.max_seconds))


class AudioOpens(_HeaderFilter):
    """Keep rows whose audio files open, and have an audio stream."""

    name = "audio_opens"
    kind = "audio"


class AudioDuration(_DurationFilter):
    """Keep rows by how long their audio files are. One whose header does not say fails."""

    name = "audio_duration"
    kind = "audio"


class AudioSampleRate(_HeaderFilter):
    """Keep rows by the sample rate of their audio files."""

    name = "audio_sample_rate"
    kind = "audio"
    signal_types: ClassVar[Mapping[str, type]] = {"sample_rate": int}

    min_hz: PositiveInt | None = None
    """The lowest sample rate to keep, such as 16000."""
    max_hz: PositiveInt | None = None
    """The highest sample rate to keep."""

    def value_checks(self) -> Mapping[str, pl.Expr]:
        return bounded(sample_rate=(self.min_hz, self.max_hz))


class VideoOpens(_HeaderFilter):
    """Keep rows whose video files open, and have a video stream."""

    name = "video_opens"
    kind = "video"


class VideoDuration(_DurationFilter):
    """Keep rows by how long their videos are. One whose header does not say fails."""

    name = "video_duration"
    kind = "video"


class VideoResolution(_HeaderFilter):
    """Keep rows by the sides of their videos, whichever way up those were filmed."""

    name = "video_resolution"
    kind = "video"
    signal_types: ClassVar[Mapping[str, type]] = {"short_side": int, "long_side": int}
    several_signals = tuple(signal_types)

    min_side: PositiveInt | None = None
    """Both sides have at least this many pixels. With 720, that is 720p or better."""
    max_side: PositiveInt | None = None
    """Both sides have at most this many pixels."""

    def value_checks(self) -> Mapping[str, pl.Expr]:
        return bounded(short_side=(self.min_side, None), long_side=(None, self.max_side))


class VideoFrameRate(_HeaderFilter):
    """Keep rows by the average frame rate of their videos."""

    name = "video_frame_rate"
    kind = "video"
    signal_types: ClassVar[Mapping[str, type]] = {"frame_rate": float}

    min_fps: PositiveFloat | None = None
    """The lowest frame rate to keep. Many videos have 23.976 or 29.97."""
    max_fps: PositiveFloat | None = None
    """The highest frame rate to keep."""

    def value_checks(self) -> Mapping[str, pl.Expr]:
        return bounded(frame_rate=(self.min_fps, self.max_fps))
