"""200 MB of JSON Lines to packed GPT-2 ids, and whether gigatoken's ids are exact."""

import subprocess
import sys
import tarfile

from dj_tests.benchmarks.measuring import NO_DAGSTER, PEER_SCRIPTS, first_run, generate, median, peer, timed, verdict

MEGABYTES = 200
ROUNDS = 5
LENGTH = 2048
ID_BYTES = 2
BOUNDARY_BYTES = 4
DATASET = {"source": "data", "vocabulary": {"tokenizer": "openai-community/gpt2"}, "shards": {"pack": LENGTH}}


def beside_gigatoken(folder):
    generate("pages", folder / "data", MEGABYTES, 1)
    script = [peer("gigatoken") / "python", PEER_SCRIPTS / "gigatoken_pack.py", "data/part_0.jsonl", LENGTH, "ids.npy"]
    first_run(folder, DATASET)  # This downloads the tokenizer for both.
    our_timings = []
    their_timings = []
    for _ in range(ROUNDS):
        our_timings.append(first_run(folder, DATASET))
        (folder / "ids.npy").unlink(missing_ok=True)
        their_timings.append(timed(*script, cwd=folder))
    ours = median(our_timings)
    theirs = median(their_timings)
    print(f"  {_count_same_ids(folder / 'out', folder / 'ids.npy'):,} ids, the same from both")
    print(f"  Polars, gigatoken and NumPy, to one file: {theirs}")
    print(f"  ours, to indexed shards: {ours}")
    verdict("our time / theirs", ours.seconds / theirs.seconds, at_most=1.5)
    bare = median(first_run(folder, DATASET, flags=NO_DAGSTER) for _ in range(ROUNDS))
    print(f"  with --no-dagster, {bare.seconds / theirs.seconds:.2f} times their time: {bare}")


def with_every_character(folder):
    """In a process of its own, as its imports would add to the peak memory of those that are started from this one."""
    subprocess.run([sys.executable, "-m", "dj_tests.benchmarks.token_sweep"], check=True)


def _ids_in_shards(output):
    """Yield the bytes of each sequence's ids. The last of each piece has padding, which is left out."""
    version = output / (output / "data.yaml").read_text().split("\n")[0].removeprefix("# version: ")
    for shard in (version / "train.txt").read_text().splitlines():
        with tarfile.open(version / shard) as tar:
            parts = (tar.extractfile(member).read() for member in tar)
            for tokens, boundaries in zip(parts, parts, strict=True):
                real_ids = int.from_bytes(boundaries[-BOUNDARY_BYTES:], "little")
                yield tokens[-LENGTH * ID_BYTES :][: real_ids * ID_BYTES]


def _count_same_ids(output, matrix):
    count = 0
    with matrix.open("rb") as file:
        file.readline()  # The header of a .npy file ends with a newline.
        for ids in _ids_in_shards(output):
            assert ids == file.read(len(ids)), f"the ids differ in the sequence that starts at id {count:,}"
            count += len(ids) // ID_BYTES
        assert not any(file.read()), "the script has more ids"
    return count
