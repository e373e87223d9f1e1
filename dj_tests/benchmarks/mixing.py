"""The time and the memory that `shards.mix` takes, beside shards that keep the pieces apart."""

import os

from dj_tests.benchmarks.measuring import NO_DAGSTER, first_run, generate, megabytes, run_again, verdict

MEGABYTES = int(os.environ.get("DJ_MIX_MEGABYTES", "1000"))
FILES = 40
MEMORY = 256_000_000
MAX_BYTES = 100_000_000


def beside_unmixed_shards(folder):
    generate("pages", folder / "data", MEGABYTES, FILES)
    generate("pages", folder / "more", 1, 1)
    more = next((folder / "more").iterdir())
    compute = {"memory": MEMORY}
    base = first_run(folder, {"source": "more"}, flags=NO_DAGSTER, compute=compute).peak
    size = megabytes(folder / "data")
    print(f"  {size:,.0f} MB in {FILES} files, with memory: {MEMORY // 10**6}MB. A run on 1 MB peaks at {base:.2f} GB.")

    for mix in (None, "neighbours", "dataset"):
        dataset = {"source": "data", "shards": {"mix": mix, "max_bytes": MAX_BYTES, "index": False}}
        timing = first_run(folder, dataset, flags=NO_DAGSTER, compute=compute)
        shards = _shards(folder)
        fill = sum(shard.stat().st_size for shard in shards) / len(shards) / MAX_BYTES
        print(f"  mix: {mix or 'false'}: {timing}, {timing.cpu_seconds:.1f} CPU s, {size / timing.seconds:.0f} MB/s")
        print(f"    {len(shards)} shards, {fill:.0%} full")

        added = more.rename(folder / "data" / "added.jsonl")
        rerun = run_again(folder, flags=NO_DAGSTER)
        added.rename(more)
        print(f"    one more file: {rerun.seconds:.1f} s, and {len(_shards(folder) - shards)} new shards")
        verdict("  peak above the base / compute.memory", (timing.peak - base) * 1e9 / MEMORY, at_most=1.25)


def _shards(folder):
    return set((folder / "out/datasets/data/shards").glob("*.tar"))
