"""200 MB of JSON Lines to packed GPT-2 ids, and whether gigatoken's ids are exact."""

import subprocess
import sys
import tarfile

import xxhash

from dj_tests.benchmarks.measuring import PEER_SCRIPTS, first_run, generate, median, peer, summary, timed, verdict

MEGABYTES = 200
ROUNDS = 5
LENGTH = 2048
SEQUENCE_BYTES = 2 * LENGTH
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
    assert _digest(_sequences_in_shards(folder / "out")) == _digest(_sequences_in_matrix(folder / "ids.npy"))
    print(f"  {summary(ours)['splits']['train']['samples']:,} sequences of {LENGTH:,} tokens, the same from both")
    print(f"  Polars, gigatoken and NumPy, to one file: {theirs}")
    print(f"  ours, to indexed shards: {ours}")
    verdict("our time / theirs", ours.seconds / theirs.seconds, at_most=1.5)


def with_every_character(folder):
    """In a process of its own, as its imports would add to the peak memory of those that are started from this one."""
    subprocess.run([sys.executable, "-m", "dj_tests.benchmarks.token_sweep"], check=True)


def _sequences_in_shards(output):
    version = output / (output / "data.yaml").read_text().split("\n")[0].removeprefix("# version: ")
    for shard in (version / "train.txt").read_text().splitlines():
        with tarfile.open(version / shard) as tar:
            for member in tar:
                if member.name.endswith(".tokens.npy"):
                    yield tar.extractfile(member).read()[-SEQUENCE_BYTES:]


def _sequences_in_matrix(path):
    with path.open("rb") as file:
        file.readline()  # The header of a .npy file ends with a newline.
        while sequence := file.read(SEQUENCE_BYTES):
            yield sequence


def _digest(sequences):
    digest = xxhash.xxh3_128()
    for sequence in sequences:
        digest.update(sequence)
    return digest.hexdigest()
