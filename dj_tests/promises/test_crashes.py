"""A run can end at any moment. A reader sees the old version or the new one, and the next run finishes the job."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from itertools import islice

import pytest
from megatron.energon import get_loader

from dj_tests import THOROUGH
from dj_tests.loaders import energon, training
from dj_tests.project import BIN, docs
from dj_tests.promises import test_histories as histories

FILES, ROWS = (24, 200) if THOROUGH else (12, 20)


def recipe(project, **settings):
    web = {"source": {"path": "data", "pack_under": 0}, "filter": ["normalize_whitespace"], "dedup": "exact"}
    project.recipe({"web": web}, blends={"mix": {"train": {"dataset": "web"}}}, **settings)


def write_edition(project, number):
    for file in range(FILES):
        project.write(f"data/{file}.jsonl", docs(f"edition-{number} file-{file}", ROWS))


def edition_read(project):
    """Which one a trainer gets, having checked that it is whole."""
    texts = [sample["txt"] for sample in project.samples().values()]
    [edition] = {text.split()[3] for text in texts}
    assert len(texts) == ROWS * FILES
    assert energon(project.out / "mix.yaml", count=1)
    return int(edition.removeprefix("edition-"))


def start(project):
    command = [BIN / "dj-assets", "run", project.path]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def records(project):
    return {path: path.stat().st_mtime_ns for path in (project.out / ".work/records/ingest").iterdir()}


@pytest.mark.parametrize(
    ("how", "times"),
    [
        (signal.SIGKILL, 200 if THOROUGH else 3),
        pytest.param(signal.SIGINT, 30 if THOROUGH else 2, marks=pytest.mark.long),
    ],
)
def test_a_run_is_stopped_at_random_moments(project, how, times):
    recipe(project)
    write_edition(project, edition := 0)
    began, chance, published, stopped = time.monotonic(), random.Random(how), 0, 0
    assert project.shell("dj-assets", "run", "recipe.yaml").code == 0
    seconds = time.monotonic() - began
    while stopped < times:
        if published == edition:
            write_edition(project, edition := edition + 1)
        before, run = records(project), start(project)
        run.stderr.readline()  # Before its first line, it has done nothing.
        began = time.monotonic()
        with suppress(subprocess.TimeoutExpired):
            run.wait(seconds * chance.random() ** 0.5)
        run.send_signal(how)
        said = run.communicate()[1].decode()
        assert (run.returncode in (0, -how, 130), "Traceback" in said) == (True, False), said
        stopped += run.returncode != 0
        # So that the moments keep covering the whole of a run.
        seconds = seconds * 1.03 if run.returncode else time.monotonic() - began
        earlier, published = published, edition_read(project)
        assert published in (earlier, edition)
        assert before.items() <= records(project).items()
    before = records(project)
    assert project.shell("dj-assets", "run", "recipe.yaml").code == 0
    assert before.items() <= records(project).items()
    assert project.published() == project.published_from_nothing()
    assert project.cli("gc", "--delete").code == 0
    assert (os.listdir(project.out / ".work/tmp"), project.computed()) == ([], {})


def change_every_source(history, chance):
    texts = [f"{text} {chance.random()}" for text in histories.TEXTS] + histories.TEXTS
    history.write(f"{chance.randrange(4)}.jsonl", chance.choices(texts, k=12))
    history.write_photos(chance.randrange(3), [[chance.choice(["1", "1 small", "2", "cut"])] for _ in range(3)])
    history.write_chats_to_pack(chance.randrange(3), [chance.randrange(60) for _ in range(5)])
    history.write_clicks(chance.randrange(3), [(chance.randrange(2), f"{chance.randrange(99):x}") for _ in range(5)])


@pytest.mark.long
def test_a_run_with_every_kind_of_step_is_killed_at_random_moments():
    history = histories.History()
    history.change_stages(histories.FILTERS[:2], "near")
    history.change_steps([*histories.STEPS, {"dedup": "lines"}])
    history.change_chat_steps(histories.CHAT_STEPS[:2])
    history.change_photo_steps(histories.PHOTO_STEPS)
    history.write_recipe()
    project = history.project
    chance = random.Random(0)
    command = [BIN / "dj-assets", "run", project.path, "--no-dagster"]
    line_count = len(subprocess.run(command, capture_output=True, check=True).stderr.splitlines())
    kills = 0
    while kills < (40 if THOROUGH else 2):
        change_every_source(history, chance)
        for _ in range(2):
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
                # Counting its lines of progress gives a quick step the same chance as a slow one.
                said = b"".join(islice(run.stderr, chance.randrange(1, line_count))).decode()
                time.sleep(chance.random() / 20)
                run.kill()
            assert (run.returncode in (0, -signal.SIGKILL), "Traceback" in said) == (True, False), said
            kills += run.returncode != 0
            assert project.published(), "Every file that a published version names can be read."
        project.build()
        assert project.published() == project.published_from_nothing()
    history.teardown()


@pytest.fixture
def small_disk(project):
    """Gives a function that leaves so many bytes free on a file system of the output's own."""
    project.out.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", project.out], capture_output=True).returncode:
        pytest.skip("a file system cannot be mounted")

    def leave(free):
        (filler := project.out / "filler").unlink(missing_ok=True)
        if free is not None:
            with filler.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, (info := os.statvfs(project.out)).f_bavail * info.f_frsize - free)

    yield leave
    subprocess.run(["umount", "--lazy", project.out], check=True)


def test_a_disk_that_fills_up_at_each_stage(project, small_disk):
    recipe(project)
    write_edition(project, 0)
    project.build()
    write_edition(project, 1)
    failures = 0
    for per_row in (0, 220, 220, 1300, 110, 220, 1100, 110, 110, 110):
        small_disk(per_row * ROWS * FILES)
        if (said := project.cli("run")).code:
            assert "No space left on device" in said.err.splitlines()[-1]
            assert edition_read(project) in (0, 1)
            failures += 1
    small_disk(None)
    assert (failures > 3, "web/ingest" in project.computed(), edition_read(project)) == (True, False, 1)
    assert project.published() == project.published_from_nothing()


def test_a_loader_keeps_reading_through_new_publications_and_a_collection(project):
    recipe(project)
    write_edition(project, 0)
    project.build()
    samples = iter(get_loader(training(project.out / "mix.yaml")))
    texts = [sample.text for sample in islice(samples, 10)]
    for edition in (1, 2):
        write_edition(project, edition)
        project.build()
    assert project.cli("gc", "--delete").code == 0
    texts += [sample.text for sample in islice(samples, ROWS * FILES - 10)]
    assert ({text.split()[3] for text in texts}, len(set(texts))) == ({"edition-0"}, ROWS * FILES)
