"""The recipes that Data-Juicer publishes load as they are, and without the network."""

import socket

from dj_assets.cli.main import main

MISSING = {
    "img-diff-recipe": [
        "sdxl_prompt2prompt_mapper",
        "imgdiff_difference_area_generator_mapper",
        "imgdiff_difference_caption_generator_mapper",
    ],
    "data-juicer-sandbox-self-evolution": ["video_motion_score_filter", "video_aesthetics_filter"],
    "general-video-refine-example": ["video_aesthetics_filter", "video_motion_score_filter"],
}


def test_each_passes_check_or_gets_one_message_with_all_that_is_missing(real_data, capsys, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **options: attempts.append(address))
    monkeypatch.setenv("DJ_MIRROR", "http://localhost:1")
    paths = sorted(real_data.glob("data-juicer-hub/**/*.yaml"))
    refusals = {}
    for path in paths:
        code = main(["check", str(path)])
        said = capsys.readouterr().err
        if code:
            [refusals[path.stem]] = said.splitlines()
    assert (len(paths), attempts) == (40, [])
    assert {name: message.split('"')[1::2] for name, message in refusals.items()} == MISSING
