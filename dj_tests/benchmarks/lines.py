"""`dedup: lines` on 200 MB of pages, beside datatrove's sentence dedup."""

import json
import shutil

from dj_tests.benchmarks.measuring import (
    BIN,
    PEER_SCRIPTS,
    first_run,
    generate,
    median,
    megabytes,
    peer,
    timed,
    verdict,
)

SIZE = 200
SLOW_SIZES = (1, 4)
"""datatrove's default setting gets only this many MB, and its rate comes from the difference, without its start-up."""
DATASET = {"source": "data", "dedup": "lines"}


def _datatrove(folder, setting):
    shutil.rmtree(folder / "theirs", ignore_errors=True)
    script = PEER_SCRIPTS / "datatrove_lines.py"
    return timed(peer("datatrove") / "python", script, "data", "theirs", 2, setting, cwd=folder)


def _kept_lines(json_lines):
    return sorted(line for row in json_lines if row for line in json.loads(row)["text"].split("\n"))


def _compare_outputs(folder):
    """The tools may keep different copies of a line, since datatrove goes by position first and then by file."""
    _datatrove(folder, "lines")
    first_run(folder, DATASET)
    theirs = _kept_lines(row for path in folder.glob("theirs/kept/*") for row in path.read_bytes().splitlines())
    shown = timed(BIN / "dj-assets", "show", "recipe.yaml", "data", "--json", cwd=folder)
    assert _kept_lines(shown.output.split("\n")) == theirs
    print(f"  of {megabytes(folder / 'data'):.0f} MB, both keep the same {len(theirs):,} lines")


def beside_datatrove(folder):
    small, large = (folder / f"{size}-mb" for size in SLOW_SIZES)
    for place, size in zip((small, large, folder), (*SLOW_SIZES, SIZE), strict=True):
        generate("pages_with_boilerplate", place / "data", size, 2)
    size = megabytes(folder / "data")

    first_run(folder, DATASET)  # Numba compiles once after installation.
    ours = median(first_run(folder, DATASET) for _ in range(3))
    rate = size / ours.seconds
    print(f"  dj-assets, {size:.0f} MB at {rate:.1f} MB/s: {ours}")
    print(f"  dj-assets with no dedup, which only reads and shards: {first_run(folder, {'source': 'data'})}")

    theirs = median(_datatrove(folder, "lines") for _ in range(3))
    print(f"  datatrove set to do the same, {size:.0f} MB at {size / theirs.seconds:.1f} MB/s: {theirs}")
    verdict("times its speed", theirs.seconds / ours.seconds, at_least=10)

    further_seconds = _datatrove(large, "default").seconds - _datatrove(small, "default").seconds
    default_rate = (megabytes(large / "data") - megabytes(small / "data")) / further_seconds
    print(f"  datatrove's default, which splits and normalizes sentences: {default_rate:.2f} MB/s for each further MB")
    verdict("times its speed", rate / default_rate, at_least=10)
    _compare_outputs(large)
