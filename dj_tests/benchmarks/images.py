"""The speed, the memory and the accuracy of the steps that read images."""

import json
import random
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from dj_tests.benchmarks.measuring import (
    NO_DAGSTER,
    PEER_SCRIPTS,
    first_run,
    median,
    megabytes,
    peer,
    summary,
    timed,
    verdict,
)
from dj_tests.benchmarks.memory import COMPUTE, TARGET_MB

PHOTOS = 6000
CHECKING = [{"filter": ["image_decodes", {"image_size": {"min_side": 64}}]}, {"dedup": "image"}]
STEPS = [*CHECKING, {"filter": [{"resize_images": {"max_side": 256}}]}]
AS_DAFT = [{"dedup": "image"}, {"filter": [{"resize_images": {"max_side": 256, "quality": 75}}]}]
"""The same work as Daft's script, which writes JPEG at that quality."""
REUSING_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
"""dj-assets sets glibc up in this way. Without it, a bare loop spends much of its time on page faults."""
MODEL_CASES = {
    "pairs": (
        "google/siglip-base-patch16-224",
        96,
        lambda name: {"annotate": {"s": {"image_text_score": {"model": name}}}},
    ),
    "classifier": (
        "microsoft/resnet-50",
        400,
        lambda name: {"annotate": {"s": {"image_classifier": {"model": name, "label": "pizza, pizza pie"}}}},
    ),
    "image": ("facebook/dinov2-small", 256, lambda name: {"dedup": {"semantic": {"of": "image", "model": name}}}),
}


def _write(kind, folder, *arguments):
    """In a process of its own: a child's peak memory starts at its parent's."""
    subprocess.run([sys.executable, "-m", __name__, kind, folder, *map(str, arguments)], check=True)


def beside_daft(folder):
    """Daft writes one Parquet file, and dj-assets indexed shards."""

    def daft():
        shutil.rmtree(folder / "theirs", ignore_errors=True)
        command = (peer("daft") / "python", PEER_SCRIPTS / "daft_images.py", "data/rows.jsonl", "theirs")
        return timed(*command, cwd=folder, env={"DO_NOT_TRACK": "1"})

    _write("photos", folder / "data", PHOTOS)
    datasets = [{"source": "data/rows.jsonl", "steps": steps} for steps in (AS_DAFT, STEPS)]
    first_run(folder, datasets[0])  # Numba compiles once after installation.
    rounds = [(daft(), *(first_run(folder, dataset) for dataset in datasets)) for _ in range(3)]
    theirs, ours, with_filters = map(median, zip(*rounds, strict=True))
    print(f"  {PHOTOS:,} photos of {megabytes(folder / 'data'):,.0f} MB\n  Daft: {theirs}")
    print(f"  dj-assets keeps {summary(ours)['stages']['dedup']['rows']:,}: {ours}")
    verdict("times Daft's speed", theirs.seconds / ours.seconds, at_least=1.3)
    print(f"  with two filters first: {with_filters}, {theirs.seconds / with_filters.seconds:.2f} times Daft's speed")

    dropping = [*CHECKING, {"filter": [{"image_size": {"min_side": 450}}]}]
    for label, steps in (("ingest alone", []), ("filters and dedup", dropping)):
        first_run(folder, {"source": "data/rows.jsonl", "steps": steps, "shards": False})
        print(f"  .work after {label}: {megabytes(folder / 'out/.work'):,.1f} MB", flush=True)


def memory_at_ten_times_the_size(folder):
    for kind, count in (("photos", 1000), ("photos", 10_000), ("large_images", 12)):
        _write(kind, folder / "data", count)
        timing = first_run(folder, {"source": "data/rows.jsonl", "steps": STEPS}, compute=COMPUTE)
        label = f"{count:,} {kind.replace('_', ' ')}, of which {summary(timing)['stages']['filter']['rows']:,} decode"
        verdict(f"{label}, in {timing.seconds:.0f} s: peak in MB", timing.peak * 1000, at_most=TARGET_MB)
        shutil.rmtree(folder / "data")


def models_beside_bare_loops(folder):
    for kind, (name, count, step) in MODEL_CASES.items():
        _write("photos", folder / "data", count)
        compare_with_bare_loop(folder, kind, name, step(name))
        shutil.rmtree(folder / "data")


def compare_with_bare_loop(folder, kind, model, step):
    """Both are whole processes. That of dj-assets also ingests the rows, and stores its results."""
    command = (sys.executable, PEER_SCRIPTS / "bare_model_loop.py", kind, model, "data/rows.jsonl")
    theirs = timed(*command, cwd=folder, env=REUSING_MEMORY)
    ours = first_run(folder, {"source": "data/rows.jsonl", "steps": [step], "shards": False}, flags=NO_DAGSTER)
    print(f"  {model}\n  bare loop: {theirs}\n  dj-assets: {ours}")
    verdict("share of the bare loop's speed", theirs.seconds / ours.seconds, at_least=0.9)


def dedup_on_edits(folder):
    """Every edit is held against the originals, and all of them against one another for false matches."""
    from PIL import Image, ImageDraw

    from dj_tests.pages import real_pages
    from dj_tests.pictures import COPIES, OTHER_EDITS, encode, real_photos, write_rows
    from dj_tests.project import Project

    def dropped_for(files):
        project = Project(folder / str(len(list(folder.iterdir()))))
        write_rows(project, files)
        project.dataset("data/a.jsonl", dedup="image", shards=False)
        project.build()
        text_by_key = {row["_key"]: row["text"] for row in project.show()}
        return {row["text"]: text_by_key[row["_duplicate_of"]] for row in project.show("--rejected")}

    photos = {path.name: path for path in real_photos()}
    originals = {name: path.read_bytes() for name, path in photos.items()}
    everything = dict(originals)
    for label, edit in (COPIES | OTHER_EDITS).items():
        edited = {f"{name} {label}": edit(Image.open(path).convert("RGB")) for name, path in photos.items()}
        everything |= edited
        found = sum(text.startswith(kept) for text, kept in dropped_for(originals | edited).items())
        print(f"  {label}: {found} of {len(photos)} found", flush=True)
    dropped = dropped_for(everything)
    right = sum(text.split()[0] == kept.split()[0] for text, kept in dropped.items())
    print(
        f"  all {len(everything):,} together: {right} of the {len(dropped)} that are dropped are the survivor's photo"
    )

    pages = {}
    for text in sorted({text[:3000] for text in real_pages() if len(text) > 3000 and text.isascii()})[:300]:
        page = Image.new("L", (850, 1100), "white")
        ImageDraw.Draw(page).multiline_text((80, 80), "\n".join(textwrap.wrap(text, 85)[:30]), font_size=17, spacing=14)
        pages[text] = encode(page)
    print(f"  {len(pages)} different pages of text in one layout: {len(dropped_for(pages))} dropped")


def scores_of_captions(folder):
    """Each photo with its own first caption, and with that of the photo that comes 25 later."""
    from dj_tests.pictures import real_photos, write_rows
    from dj_tests.project import Project

    photos = list(real_photos().items())
    project = Project(folder)
    for name, shift in (("own", 0), ("other", 25)):
        files = {photos[n - shift][1][0]: path.read_bytes() for n, (path, _) in enumerate(photos)}
        write_rows(project, files, f"data/{name}.jsonl")
    project.dataset("data/*.jsonl", filter=["image_text_score"], shards=False)
    project.build()
    for name in ("own", "other"):
        kept = sum(row["_file"] == f"data/{name}.jsonl" for row in project.show())
        print(f"  with its {name} caption: {kept} of {len(photos)} kept")


def _photos(count):
    """The real photos, each shifted round by another amount. Every tenth is the one before it at half the size."""
    import numpy as np
    from PIL import Image

    from dj_tests.pictures import encode, real_photos

    chance = random.Random(1)
    photos = [(np.asarray(Image.open(path).convert("RGB")), captions) for path, captions in real_photos().items()]
    image = None
    for number in range(count):
        pixels, captions = photos[number % len(photos)]
        shift = (chance.randrange(pixels.shape[0]), chance.randrange(pixels.shape[1]))
        image = image.reduce(2) if number % 10 == 9 else Image.fromarray(np.roll(pixels, shift, (0, 1)))
        yield chance.choice(captions), "jpg", encode(image, quality=95)


def _large_images(count):
    """PNGs of 24 megapixels, JPEGs of 75, and small files that claim 400."""
    from PIL import Image

    from dj_tests.pictures import encode, picture

    for number in range(count // 3):
        yield "Large", "png", encode(picture(number, (5656, 4242)), "PNG", compress_level=1)
        yield "Larger", "jpg", encode(picture(count + number, (10_000, 7500)))
        yield "Too large", "png", encode(Image.new("1", (20_000, 20_000 + number)), "PNG")


if __name__ == "__main__":
    kind, data, count = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    (data / "images").mkdir(parents=True)
    with (data / "rows.jsonl").open("w") as rows:
        for number, (text, extension, content) in enumerate(
            {"photos": _photos, "large_images": _large_images}[kind](count)
        ):
            (data / f"images/{number}.{extension}").write_bytes(content)
            print(json.dumps({"text": text, "image": f"images/{number}.{extension}"}), file=rows)
