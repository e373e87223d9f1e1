"""The filters that read the header of an audio or video file."""

import io
import tarfile
import wave

import av
import pytest

from dj_tests.pictures import write_rows


def silence(seconds, sample_rate):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, sample_rate, 0, "NONE", ""))
        sound.writeframes(bytes(int(2 * seconds * sample_rate)))
    return file.getvalue()


def sift(project, *rules):
    project.dataset("data/a.jsonl", filter=list(rules))
    project.build()
    return project.texts()


def test_audio_by_its_duration_and_sample_rate(project):
    write_rows(project, {"short": silence(0.5, 16_000), "coarse": silence(3, 8000), "cut": silence(1, 8000)[:20]})
    assert sift(project, "audio_opens") == ["short", "coarse"]
    assert project.drops() == [(3, "problem", "its header is damaged, cut off or of an unknown format")]
    assert sift(project, {"audio_duration": {"min_seconds": 1}}) == ["coarse"]
    assert project.drops()[0] == (1, "seconds", 0.5)
    assert sift(project, {"audio_sample_rate": {"min_hz": 16_000}}) == ["short"]


@pytest.fixture
def clips(project, real_data):
    names = {"audio/LJ001-0002.flac", "video/doorknob-hd-no-bar.mp4", "video/test-padded-dimensions.mp4"}
    files = {name.partition("/")[2]: (real_data / name).read_bytes() for name in sorted(names)}
    write_rows(project, files | {"cut": files["doorknob-hd-no-bar.mp4"][:200]})


def test_real_clips_have_the_values_that_decoding_them_gives(project, clips):
    scorers = {name: name for name in ("audio_duration", "audio_sample_rate", "video_opens", "video_duration")}
    scorers |= {"sides": "video_resolution", "fps": "video_frame_rate"}
    project.dataset("data/a.jsonl", steps=[{"annotate": scorers}])
    project.build()
    speech, *videos, cut = project.show()
    with av.open(project.folder / "data" / speech["images"][0]) as container:
        samples = sum(frame.samples for frame in container.decode(audio=0))
    assert (speech["audio_sample_rate"], speech["audio_duration"]) == (22_050, round(samples / 22_050, 3))
    assert (speech["video_opens"], cut["video_opens"], cut["fps"]) == (None, False, None)
    for row in videos:
        with av.open(project.folder / "data" / row["images"][0]) as container:
            sizes = [sorted((frame.width, frame.height)) for frame in container.decode(video=0)]
        assert list(row["sides"].values()) == sizes[0]
        assert row["video_duration"] * row["fps"] == pytest.approx(len(sizes), abs=1)


def test_videos_are_kept_within_bounds(project, clips):
    audio = "LJ001-0002.flac"
    assert sift(project, {"video_resolution": {"min_side": 5000}}) == [audio]
    assert sift(project, {"video_frame_rate": {"max_fps": 1}}) == [audio]
    assert sift(project, {"video_duration": {"max_seconds": 0.01}}) == [audio]
    assert len(sift(project, {"video_frame_rate": {"min_fps": 1}}, {"video_duration": {"min_seconds": 0.01}})) == 3


def test_a_playlist_does_not_lead_to_another_file(project):
    project.write("other.wav", silence(1, 8000))
    playlist = project.write("a.wav", "ffconcat version 1.0\nfile other.wav\n#\0")
    with tarfile.open(project.write("data/a.tar", b""), "w") as tar:
        tar.add(playlist, "a.wav")
    project.dataset(filter=["audio_opens"], shards=False)
    project.build()
    assert [signal for _, signal, _ in project.drops()] == ["problem"]
