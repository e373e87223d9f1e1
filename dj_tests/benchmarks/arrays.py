"""4 M rows of 100 tokens, from Parquet to shards."""

import shutil
import sys

from dj_tests.benchmarks.measuring import BIN, PEER_SCRIPTS, first_run, generate, median, peer, summary, timed, verdict

ROWS = 4_000_000
SHARD_WRITER_ROWS = (20_000, 220_000)
PREPARE = ("--non-interactive", "--split-ratio", "1,0,0", "--sample-type", "CrudeWebdataset", "--num-workers", "2")


def beside_shard_writer(folder):
    generate("tokens", folder / "data", ROWS)
    seconds = []
    for rows in SHARD_WRITER_ROWS:
        writing = timed(
            sys.executable, PEER_SCRIPTS / "shard_writer.py", "data/tokens.parquet", rows, f"w{rows}", cwd=folder
        )
        seconds.append(writing.seconds + timed(BIN / "energon", "prepare", f"w{rows}", *PREPARE, cwd=folder).seconds)
    theirs = (SHARD_WRITER_ROWS[1] - SHARD_WRITER_ROWS[0]) / (seconds[1] - seconds[0])
    ours = median(first_run(folder, {"source": "data"}) for _ in range(3))
    assert summary(ours)["splits"]["train"]["samples"] == ROWS
    print(f"  ShardWriter, then energon prepare: {theirs:,.0f} samples/s at the margin")
    print(f"  one per sample, indexed, {ROWS / ours.seconds:,.0f} samples/s: {ours}")
    verdict("rate / theirs", ROWS / ours.seconds / theirs, at_least=20)


def _save_to_disk(folder, layout, processes):
    python, script = peer("datasets") / "python", PEER_SCRIPTS / "save_to_disk.py"
    timing = timed(python, script, "data/tokens.parquet", layout, processes, "saved", cwd=folder)
    shutil.rmtree(folder / "saved")
    return timing


def beside_save_to_disk(folder):
    generate("tokens", folder / "data", ROWS)
    rounds = []
    for _ in range(3):
        ours = first_run(folder, {"source": "data", "shards": {"rows_per_sample": 4096}})
        shutil.rmtree(folder / "out")
        rounds.append((ours, _save_to_disk(folder, "whole", 1), _save_to_disk(folder, "chunked", 1)))
    ours, whole, chunked = map(median, zip(*rounds, strict=True))
    assert summary(ours)["splits"]["train"]["rows"] == ROWS
    print(f"  in blocks of 4,096: {ours}")
    print(f"  save_to_disk in one process, from one array: {whole}")
    print(f"  save_to_disk in one process, from the file's row groups: {chunked}")
    print(f"  save_to_disk in two processes, from the file's row groups: {_save_to_disk(folder, 'chunked', 2)}")
    verdict("our speed / theirs, from one array", whole.seconds / ours.seconds, at_least=1)
    verdict("our speed / theirs, from row groups", chunked.seconds / ours.seconds, at_least=1)
