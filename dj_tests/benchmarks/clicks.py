"""Click logs to ids: beside a Polars script, and in many files beside one."""

import json
import shutil
import sys
from pathlib import Path

from dj_tests.benchmarks.measuring import PEER_SCRIPTS, first_run, generate, median, peer, summary, timed, verdict

MEGABYTES = 2000
MANY_FILES = 1024
REPEATS = 2
DATASET = {"source": {"path": "data", "format": "criteo"}, "vocabulary": {}}
WARM_UP_MEGABYTES = 20


def _compile_kernels(folder):
    """Leave the first run after an install, which compiles, to the benchmark `first-install`."""
    generate("clicks", folder / "warm-up/data", WARM_UP_MEGABYTES, 1)
    first_run(folder / "warm-up", DATASET)


def beside_polars(folder):
    python = peer("polars") / "python"
    generate("clicks", folder / "data", MEGABYTES, 1)
    _compile_kernels(folder)
    theirs, ours = [], []
    for _ in range(REPEATS):
        shutil.rmtree(folder / "polars", ignore_errors=True)
        theirs.append(timed(python, PEER_SCRIPTS / "polars_clicks.py", "data", "polars", cwd=folder))
        ours.append(first_run(folder, DATASET))
    print(f"  Polars, {MEGABYTES:,} MB to ids: {median(theirs)}")
    print(f"  dj-assets, to shards: {median(ours)}")
    version = folder / summary(ours[-1])["path"]
    timed(sys.executable, "-m", __name__, version, folder / "polars", cwd=None)
    print("  The vocabularies and all ids are the same.")
    verdict("speed / Polars'", median(theirs).seconds / median(ours).seconds, at_least=1.5)


def many_files_beside_one(folder):
    timings = {1: [], MANY_FILES: []}
    for files in timings:
        generate("clicks", folder / f"{files}/data", MEGABYTES, files)
    _compile_kernels(folder)
    for _ in range(REPEATS):
        for files, runs in timings.items():
            runs.append(first_run(folder / str(files), DATASET))
            shutil.rmtree(folder / f"{files}/out")
    for files, runs in timings.items():
        print(f"  {MEGABYTES:,} MB in {files:,} file(s): {median(runs)}")
    one, many = map(median, timings.values())
    verdict(f"speed with {MANY_FILES:,} files / with one", one.seconds / many.seconds, at_least=0.95)


def _check_ids(version, theirs):
    """Run in a process of its own, since a child's peak memory starts at its parent's."""
    import io
    import tarfile

    import numpy as np

    for index in range(26):
        name = f"feature_{index}_vocab"
        assert (version / "vocabulary" / name).read_bytes() == (theirs / name).read_bytes(), name
    columns = [np.load(theirs / f"feature_{index}.npy", mmap_mode="r") for index in range(26)]
    start = 0
    for shard in json.loads((version / ".nv-meta/.info.json").read_text())["shard_counts"]:
        with tarfile.open(version / shard) as tar:
            for member in tar:
                if member.name.endswith(".sparse.npy"):
                    ids = np.load(io.BytesIO(tar.extractfile(member).read()))
                    assert np.array_equal(ids.T, [column[start : start + len(ids)] for column in columns]), member.name
                    start += len(ids)
    assert start == len(columns[0])


if __name__ == "__main__":
    _check_ids(*map(Path, sys.argv[1:]))
