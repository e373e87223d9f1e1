"""Filters and dedup on generated pages, beside Data-Juicer, datatrove and Daft."""

import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import yaml

from dj_assets.text.stop_word_lists import ENGLISH
from dj_tests.benchmarks.measuring import (
    BIN,
    PEER_SCRIPTS,
    first_run,
    generate,
    median,
    megabytes,
    peer,
    summary,
    timed,
    verdict,
)
from dj_tests.pages import real_pages

SIZE = 200
DAFT_SIZE = 400
DAFT_FILES = 8
HEURISTICS = ["gopher_repetition", "gopher_quality", "fineweb_quality"]
THEIR_MINHASH = {"window_size": 5, "num_permutations": 112, "num_bands": 14, "num_rows_per_band": 8}
WEB_RECIPE = Path(__file__).resolve().with_name("data_juicer_web.yaml")


def _rows(folder, pattern):
    return [json.loads(line) for path in folder.glob(pattern) for line in path.read_bytes().splitlines()]


def _write_real_pages(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"id": f"p{n}", "text": text}) + "\n" for n, text in enumerate(real_pages())))


def _marginal_rate(name, folder, sizes, files, run):
    """In MB/s, which leaves the peer's start-up out."""
    found = []
    for size in sizes:
        generate("pages", (place := folder / f"{name}-{size}") / "data", size, files)
        found.append((megabytes(place / "data"), run(place)))
        print(f"  {name}, {size} MB: {found[-1][1].seconds:.1f} s", flush=True)
        shutil.rmtree(place)
    (small, quick), (large, slow) = found
    rate = (large - small) / (slow.seconds - quick.seconds)
    print(f"  {name}: {rate:.2f} MB/s for each further MB")
    return rate


def _report(folder, run, their_rate, target):
    size = megabytes(folder / "data")
    run()  # Numba compiles once after installation.
    timing = median(run() for _ in range(3))
    print(f"  dj-assets, {size:.0f} MB at {size / timing.seconds:.1f} MB/s: {timing}")
    verdict("times the peer's speed", size / timing.seconds / their_rate, at_least=target)


def _run_recipe(folder, *command):
    """Either tool, from nothing, with the corpus where the recipe expects it."""
    for state in ("out", ".dj-assets", "cache"):
        shutil.rmtree(folder / state, ignore_errors=True)
    if not (folder / "corpus.jsonl").exists():
        os.link(folder / "data/part_0.jsonl", folder / "corpus.jsonl")
    return timed(*command, cwd=folder, env={"DAGSTER_HOME": "", "HF_DATASETS_CACHE": str(folder / "cache")})


def beside_data_juicer(folder):
    theirs, ours = (
        (peer("data-juicer") / "dj-process", "--config", WEB_RECIPE),
        (BIN / "dj-assets", "run", WEB_RECIPE),
    )
    _write_real_pages((real := folder / "real") / "corpus.jsonl")
    kept = []
    for command in (theirs, ours):
        _run_recipe(real, *command)
        kept.append({row["id"]: row["text"] for row in _rows(real, "out/clean.jsonl")})
    total, both = len(real_pages()), kept[0].keys() & kept[1].keys()
    print(f"  of {total:,} real pages Data-Juicer keeps {len(kept[0]):,}, and dj-assets {len(kept[1]):,}")
    verdict("same verdict, %", 100 - 100 * len(kept[0].keys() ^ kept[1].keys()) / total, at_least=99.5)
    verdict("kept with another text", sum(kept[0][key] != kept[1][key] for key in both), at_most=0)
    rate = _marginal_rate("Data-Juicer", folder, (10, 60), 1, lambda place: _run_recipe(place, *theirs))
    generate("pages", folder / "data", SIZE, 1)
    _report(folder, lambda: _run_recipe(folder, *ours), rate, 20)


def _datatrove(script, folder):
    return timed(peer("datatrove") / "python", PEER_SCRIPTS / script, "data", "theirs", 2, cwd=folder)


def beside_datatrove(folder):
    _write_real_pages((real := folder / "real") / "data/pages.jsonl")
    _datatrove("datatrove_filters.py", real)
    theirs = {row["id"]: row["metadata"]["filter_reason"] for row in _rows(real, "theirs/dropped/*/*")}
    as_english = {"gopher_quality": {"stop_words": ENGLISH}}  # datatrove takes every page for English.
    rules = [as_english if rule == "gopher_quality" else rule for rule in HEURISTICS]
    first_run(real, {"source": "data", "filter": rules})
    shown = timed(BIN / "dj-assets", "show", "recipe.yaml", "data", "--rejected", "--json", cwd=real).output
    ours = {row["id"]: row["_signal"] for row in map(json.loads, shown.split("\n")[:-1])}
    differing = Counter(theirs.get(key) or f"ours alone: {ours[key]}" for key in theirs.keys() ^ ours.keys())
    print(
        f"  datatrove drops {len(theirs):,} real pages, and dj-assets {len(ours):,}. They differ on {dict(differing)}"
    )
    verdict("same verdict, %", 100 - 100 * differing.total() / len(real_pages()), at_least=97)
    rate = _marginal_rate("datatrove", folder, (4, 20), 2, lambda place: _datatrove("datatrove_filters.py", place))
    generate("pages", folder / "data", SIZE, 2)
    _report(folder, lambda: first_run(folder, {"source": "data", "filter": HEURISTICS}), rate, 20)


def minhash_beside_both(folder):
    def data_juicer(place):
        recipe = {"dataset_path": "corpus.jsonl", "export_path": "out/clean.jsonl", "np": 2, "use_cache": False}
        recipe |= {"open_monitor": False, "process": [{"document_minhash_deduplicator": THEIR_MINHASH}]}
        (place / "theirs.yaml").write_text(json.dumps(recipe))
        return _run_recipe(place, peer("data-juicer") / "dj-process", "--config", "theirs.yaml")

    rates = [
        _marginal_rate("Data-Juicer", folder, (10, 60), 1, data_juicer),
        _marginal_rate("datatrove", folder, (4, 20), 2, lambda place: _datatrove("datatrove_minhash.py", place)),
    ]
    generate("pages", folder / "data", SIZE, 2)
    _report(folder, lambda: first_run(folder, {"source": "data", "dedup": "near"}), max(rates), 10)


def minhash_beside_daft(folder):
    """Daft writes the kept rows as JSON Lines, and dj-assets as indexed shards."""

    def daft():
        shutil.rmtree(folder / "theirs", ignore_errors=True)
        command = (peer("daft") / "python", PEER_SCRIPTS / "daft_minhash.py", "data", "theirs")
        return timed(*command, cwd=folder, env={"DO_NOT_TRACK": "1"})  # Daft would report its use over the network.

    dataset = {"source": "data", "dedup": "near"}
    generate("pages", folder / "data", DAFT_SIZE, DAFT_FILES)
    first_run(folder, dataset)  # Numba compiles once after installation.
    rounds = [(daft(), first_run(folder, dataset)) for _ in range(3)]
    theirs, ours = map(median, zip(*rounds, strict=True))
    stages = summary(ours)["stages"]
    total = stages["ingest"]["rows"]
    our_count = stages["dedup"]["rows"]
    their_count = sum(path.read_bytes().count(b"\n") for path in (folder / "theirs").iterdir())
    print(f"  Daft keeps {their_count:,} of {total:,} documents: {theirs}")
    print(f"  dj-assets keeps {our_count:,}: {ours}")
    verdict("difference in documents kept, %", 100 * abs(our_count - their_count) / total, at_most=1)
    verdict("times Daft's speed", theirs.seconds / ours.seconds, at_least=1.5)


def with_workers_and_one_more_file(folder):
    """The web recipe's rules, with near dedup."""
    converted = yaml.safe_load(timed(BIN / "dj-assets", "convert", WEB_RECIPE, cwd=folder).output)
    dataset = {"source": "data", "filter": converted["datasets"]["web"]["filter"], "dedup": "near"}
    generate("pages", folder / "data", SIZE * 1.01, 101)
    (folder / "data/part_100.jsonl").rename(folder / "extra.jsonl")
    first_run(folder, dataset)
    rounds = []
    for _ in range(3):
        rounds.append([])
        for workers in (1, 2):
            whole = first_run(folder, dataset, compute={"workers": workers})
            steps = timed(sys.executable, "-m", "dj_tests.benchmarks.steps", folder, cwd=Path.cwd())
            rounds[-1] += [whole.seconds, *json.loads(steps.output)]
    whole_1, steps_1, _, whole_2, steps_2, added = map(median, zip(*rounds, strict=True))
    print(f"  {summary(whole)['stages']['dedup']['rows']:,} documents kept")
    print(f"  whole process: one worker {whole_1:.2f} s, two {whole_2:.2f} s")
    print(f"  the steps alone: one worker {steps_1:.2f} s, two {steps_2:.2f} s, one more file {added:.2f} s")
    verdict("two workers / one, whole process", whole_1 / whole_2, at_least=1.6)
    verdict("two workers / one, the steps alone", steps_1 / steps_2, at_least=1.6)
    verdict("one more file, % of the full run", 100 * added / steps_2, at_most=5)


def with_extreme_input(folder):
    """Peak memory, which should follow `compute.memory`, beside that for ordinary pages."""
    dataset = {"source": "data", "filter": ["character_repetition", "word_repetition"], "dedup": "near"}
    for kind, arguments in {"pages": (SIZE, 2), "long_document": (20,), "copies": (1_000_000,)}.items():
        generate(kind, (place := folder / kind) / "data", *arguments)
        timing = first_run(place, dataset, compute={"memory": "500MB"})
        kept = summary(timing)["stages"]["dedup"]["rows"]
        print(f"  {kind}, {megabytes(place / 'data'):.0f} MB, {kept:,} kept: {timing}")
