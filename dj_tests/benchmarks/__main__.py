import argparse
import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import dj_assets
import dj_resources
from dj_tests.benchmarks import (
    arrays,
    chat_tokens,
    clicks,
    criteo,
    decoding,
    filtering,
    generate_step,
    images,
    ingest,
    lines,
    masks,
    memory,
    memory_lists,
    mixing,
    open_steps,
    overhead,
    pieces,
    python_code,
    qa,
    recall,
    spread_counts,
    spread_dedup,
    startup,
    text,
    tokens,
    warc,
    work_size,
)


def in_own_process(module, name):
    """Importing the module here would add to the peak memory of every process that is started from this one."""
    return lambda folder: subprocess.run(
        [sys.executable, "-m", f"dj_tests.benchmarks.{module}", name, folder], check=True
    )


BENCHMARKS = {
    "startup": startup.beside_data_juicer,
    "first-install": startup.after_installing,
    "work-size": work_size.for_text,
    "text": text.one_gigabyte,
    "tokens": tokens.beside_gigatoken,
    "tokens-exact": tokens.with_every_character,
    "chat-tokens": chat_tokens.beside_datasets,
    "large-file": ingest.one_large_file,
    "small-files": ingest.many_small_files,
    "polars": ingest.beside_polars,
    "criteo": criteo.beside_beam,
    "clicks": clicks.beside_polars,
    "click-files": clicks.many_files_beside_one,
    "samples": arrays.beside_shard_writer,
    "blocks": arrays.beside_save_to_disk,
    "mix": mixing.beside_unmixed_shards,
    "workers": criteo.with_more_workers,
    "python-filter": python_code.two_workers_against_one,
    "data-juicer": filtering.beside_data_juicer,
    "data-juicer-cleaners": in_own_process("agreement", "of_cleaners"),
    "data-juicer-filters": in_own_process("agreement", "of_filters"),
    "data-juicer-media": in_own_process("agreement", "of_media"),
    "data-juicer-recipes": in_own_process("agreement", "of_recipes"),
    "datatrove": filtering.beside_datatrove,
    "minhash": filtering.minhash_beside_both,
    "daft": filtering.minhash_beside_daft,
    "lines": lines.beside_datatrove,
    "warc": warc.beside_datatrove,
    "annotate": open_steps.annotate_beside_filter,
    "select": open_steps.another_top,
    "memory-steps": open_steps.memory_at_ten_times_the_size,
    "scaling": filtering.with_workers_and_one_more_file,
    "extremes": filtering.with_extreme_input,
    "memory": memory.with_awkward_inputs,
    "memory-lines": memory.with_many_lines,
    "memory-pairs": memory.with_preference_pairs,
    "memory-lists": memory_lists.with_large_lists,
    "recall": recall.against_exact_jaccard,
    "masks": masks.against_labelled_spans,
    "images": images.beside_daft,
    "image-edits": images.dedup_on_edits,
    "image-captions": images.scores_of_captions,
    "image-models": images.models_beside_bare_loops,
    "memory-images": images.memory_at_ten_times_the_size,
    "semantic-sts": in_own_process("semantic", "on_sts_pairs"),
    "semantic-model": in_own_process("semantic", "beside_bare_loop"),
    "semantic-recall": in_own_process("semantic", "against_exact_search"),
    "semantic-scale": in_own_process("semantic", "at_ten_times_the_rows"),
    "generate-server": generate_step.against_a_server,
    "qa-server": qa.against_a_server,
    "qa-local": qa.beside_one_call_each,
    "decoding": decoding.beside_library_batching,
    "qa-checks": in_own_process("qa_checks", "word_checks_on_spans"),
    "supported-spans": in_own_process("qa_checks", "supported_on_spans"),
    "supported-sentences": in_own_process("qa_checks", "checks_on_sentences"),
    "partitions": overhead.one_new_file,
    "datasets": overhead.many_datasets,
    "pieces": pieces.first_run_and_one_more_file,
    "scale-disk": in_own_process("scale", "on_a_disk"),
    "merges": in_own_process("unattended", "merges"),
    "spread-dedup": spread_dedup.beside_one_step,
    "spread-counts": spread_counts.beside_one_step,
    "ticks": in_own_process("unattended", "ticks"),
}
ON_REQUEST = {"criteo-11gb": criteo.eleven_gigabytes, "scale": in_own_process("scale", "on_minio")}

parser = argparse.ArgumentParser("make bench")
parser.add_argument("names", nargs="*", help=f"default: {', '.join(BENCHMARKS)}. Others: {', '.join(ON_REQUEST)}")
names = parser.parse_args().names or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS | ON_REQUEST):
    parser.error(f"no benchmark is called {', '.join(unknown)}")

# pip compiles what it installs, but not a checkout.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
for package in (dj_assets, dj_resources):
    compileall.compile_dir(package.__path__[0], quiet=1)

for name in names:
    print(f"\n## {name}", flush=True)
    with tempfile.TemporaryDirectory(prefix="dj-bench-") as folder:
        (BENCHMARKS | ON_REQUEST)[name](Path(folder))
