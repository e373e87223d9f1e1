"""The merge of near dedup, in one step and spread over 16 partitions: from nothing, and after a change to the files.

It is measured as in `spread_counts`. `DJ_BENCH_DOCUMENTS=400000` chooses another size.
"""

import json
import os
import shutil

from dj_tests.benchmarks.measuring import generate, verdict
from dj_tests.benchmarks.spread_counts import FILES, MEMORY_GB, PARTITIONS, deal_files, measure_step

DOCUMENTS = int(os.environ.get("DJ_BENCH_DOCUMENTS", "3200000"))
SPREAD_STAGES = ("dedup_split", "dedup_match", "dedup_merge")


def _write_recipe(folder, spread):
    dataset = {"source": {"path": "data", "pack_under": 0}, "dedup": "near"}
    recipe = {"partitions": PARTITIONS, "spread_merges": spread, "compute": {"memory": f"{MEMORY_GB}GB"}}
    (folder / "recipe.yaml").write_text(json.dumps(recipe | {"datasets": {"data": dataset}}))


def _merge_both_ways(label, folder):
    """Return the CPU seconds of the merge in one step, and those of every partition of the spread one."""
    _write_recipe(folder, spread=False)
    for stage in ("ingest", "dedup_summary"):
        measure_step(folder, stage)
    [whole], timing = measure_step(folder, "dedup_merge")
    print(f"{label}\n  in one step: {whole:.2f} CPU s, peak {timing.peak:.2f} GB")

    # The spread merge would use the result and the tables of duplicates that the other has just stored.
    records = folder / "out/.work/records"
    shutil.rmtree(records / "dedup_merge")
    shutil.rmtree(folder / "out/.work/manifests", ignore_errors=True)
    _swap(records / "dedup_cache", folder / "other caches")
    _write_recipe(folder, spread=True)
    measured = {stage: measure_step(folder, stage) for stage in SPREAD_STAGES}
    _swap(records / "dedup_cache", folder / "other caches")

    spread = [each for seconds, _ in measured.values() for each in seconds]
    print(f"  spread: {sum(spread):.2f} CPU s")
    for stage, (seconds, timing) in measured.items():
        largest = f"the largest of {len(seconds)} takes {max(seconds):.2f} CPU s, or {max(seconds) / sum(spread):.1%}"
        print(
            f"    {stage}: {largest}; all take {sum(seconds) / sum(spread):.0%}; peak {timing.peak:.2f} GB", flush=True
        )
    return whole, spread


def _swap(first, second):
    aside = first.with_name("aside")
    for folder in (first, second):
        folder.mkdir(exist_ok=True)
    first.rename(aside)
    second.rename(first)
    aside.rename(second)


def beside_one_step(folder):
    usual = folder / "usual"
    generate("short_documents", usual / "data", DOCUMENTS, FILES)
    deal_files(usual / "data")
    last_file = max((usual / "data").iterdir())
    held_back = last_file.rename(usual / "held back")
    full, spread = _merge_both_ways(f"{DOCUMENTS:,} documents, a tenth repeated, with memory: {MEMORY_GB}GB", usual)
    verdict("largest step / all steps", max(spread) / sum(spread), at_most=0.125)

    held_back.rename(last_file)
    after_adding, _ = _merge_both_ways(f"One more file, of {DOCUMENTS // FILES:,} documents", usual)
    min((usual / "data").iterdir()).unlink()
    after_deleting, _ = _merge_both_ways("One file deleted", usual)
    print(f"Of a full merge, a new file costs {after_adding / full:.0%}, and a deleted one {after_deleting / full:.0%}")

    giant = folder / "giant"
    generate("short_documents", giant / "data", DOCUMENTS // 2, FILES, 0.5)
    deal_files(giant / "data")
    _, spread = _merge_both_ways(f"{DOCUMENTS // 2:,} documents, half of them in one cluster", giant)
    verdict("largest step / all steps", max(spread) / sum(spread), at_most=0.125)
