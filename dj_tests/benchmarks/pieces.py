"""What each piece costs `dj-assets run` on a disk, in CPU seconds of the whole process."""

import statistics

from dj_tests.benchmarks import tiny_pieces
from dj_tests.benchmarks.measuring import run_again, summary, verdict

REPEATS = 3


def _add_files(project, numbers):
    (project / "data").mkdir(parents=True, exist_ok=True)
    for number in numbers:
        (project / "data" / tiny_pieces.file_name(number)).write_bytes(tiny_pieces.file_content(number))


def _first_run(project, count):
    _add_files(project, range(count))
    (project / "recipe.yaml").write_text(tiny_pieces.recipe("data"))
    timing = run_again(project)
    stages = summary(timing)["stages"]
    assert stages["ingest"]["computed"] == count
    assert stages["dedup"]["rows"] == tiny_pieces.distinct_documents(count)
    return timing


def first_run_and_one_more_file(folder):
    counts = tiny_pieces.sizes(100, 2000, 10_000)
    _first_run(folder / "warm-up", min(counts))  # It leaves the compiled kernels in their cache.
    first_costs = {}
    for count in counts:
        timing = _first_run(folder / str(count), count)
        first_costs[count] = timing.cpu_seconds
        print(f"  {count:,} pieces, first run: {timing.cpu_seconds:.1f} CPU s, peak {timing.peak:.2f} GB", flush=True)

    costs = {count: [] for count in counts}
    for repeat in range(REPEATS):  # In turns, so that all meet the same noise.
        for count in counts:
            _add_files(folder / str(count), [count + repeat])
            timing = run_again(folder / str(count))
            assert summary(timing)["stages"]["ingest"]["computed"] == 1
            costs[count].append(timing.cpu_seconds)
    medians = {count: statistics.median(costs[count]) for count in counts}
    for count in counts:
        print(f"  {count:,} pieces, one new file: {medians[count]:.1f} CPU s")

    few, many = min(counts), max(counts)
    verdict(f"one new file, {many:,} pieces / {few:,}", medians[many] / medians[few], at_most=2)
    verdict(f"first run of {many:,}, CPU ms for each piece", 1000 * first_costs[many] / many, at_most=10)
