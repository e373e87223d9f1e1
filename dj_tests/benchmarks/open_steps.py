"""What `annotate` costs beside a filter, what a new selection costs, and the memory of a dataset with many steps."""

import json
import shutil

from dj_tests.benchmarks.measuring import first_run, generate, median, megabytes, run_again, summary, verdict
from dj_tests.benchmarks.memory import COMPUTE, TARGET_MB, write_input

SIZE = 200
FILES = 8
SCORES = {
    "lang": "language_id_score",
    "quality": "gopher_quality",
    "repetition": "gopher_repetition",
    "fineweb": "fineweb_quality",
    "characters": "character_repetition",
}
FUNCTION = "def stamp(row):\n    return row | {'lines': row['text'].count('\\n')}\n"


def annotate_beside_filter(folder):
    """Without shards, which would hide the difference, and of which the filter would write fewer."""
    generate("pages", folder / "data", SIZE, FILES)

    def run(*steps):
        timing = first_run(folder, {"source": "data", "steps": steps, "shards": False})
        return timing, megabytes(folder / "out/.work")

    run({"filter": "gopher_quality"})  # Numba compiles once after installation.
    _, ingested = run()
    for rule in ("length", "gopher_quality"):
        pairs = [(run({"filter": rule}), run({"annotate": {"score": rule}})) for _ in range(5)]
        (filtering, _), (annotating, stored) = map(median, zip(*pairs, strict=True))
        print(f"  filter by {rule}: {filtering}\n  annotate with {rule}: {annotating}")
        verdict("times the filter's time", annotating.seconds / filtering.seconds, at_most=1.2)
        print(f"  .work has {stored:.1f} MB, and {ingested:.1f} MB after ingest alone", flush=True)


def another_top(folder):
    generate("pages", folder / "data", SIZE, FILES)

    def dataset(top):
        return {"source": "data", "steps": [{"annotate": SCORES}, {"select": {"by": "quality.words", "top": top}}]}

    def select_again(top):
        (folder / "recipe.yaml").write_text(json.dumps({"datasets": {"data": dataset(top)}}))
        timing = run_again(folder)
        assert summary(timing)["stages"]["annotate"]["computed"] == 0
        return timing

    first = first_run(folder, dataset("30%"))
    again = median(map(select_again, ["20%", "35%", "40%"]))
    print(f"  first run: {first}\n  another top: {again}")
    verdict("share of the first run's time", again.seconds / first.seconds, at_most=0.2)


def memory_at_ten_times_the_size(folder):
    steps = [
        {"annotate": {"chars": "length"}},
        {"select": {"by": "chars", "top": "30%"}},
        {"map": {"chunk": {"max_chars": 4000}}},
        {"map": "stamps:stamp"},
        {"dedup": "lines"},
    ]
    for size in (SIZE, 10 * SIZE):
        generate("pages", folder / str(size) / "data", size, FILES)
        (folder / str(size) / "stamps.py").write_text(FUNCTION)
        _measure_peak(f"{size:,} MB of pages", folder / str(size), steps)

    write_input("tiny_rows", folder / "tiny")
    steps = [{"annotate": {"chars": "length"}}, {"select": {"by": "chars", "top": 1, "per": "text"}}]
    _measure_peak("5 M tiny rows, each a group of its own", folder / "tiny", steps, shards=False)


def _measure_peak(label, folder, steps, **settings):
    timing = first_run(folder, {"source": "data", "steps": steps, **settings}, compute=COMPUTE)
    verdict(f"{label}, in {timing.seconds:.0f} s: peak in MB", timing.peak * 1000, at_most=TARGET_MB)
    shutil.rmtree(folder)
