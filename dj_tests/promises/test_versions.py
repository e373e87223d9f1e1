"""A stage or a rule whose output changes has to raise its `version`, or users would keep the old results.

`outputs.json` holds the hash of each result of a small project, by fingerprint. To write it again:

    python -m dj_tests.promises.test_versions
"""

import base64
import gzip
import io
import json
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dj_assets.engine.plan import Plan
from dj_assets.engine.progress import Progress
from dj_assets.engine.runner import run_step
from dj_assets.filters import RULES
from dj_assets.filters.media import MediaRule
from dj_assets.pipeline import build_pipelines
from dj_assets.stages.filter.step import FilterStep
from dj_assets.store.hashing import hash_json
from dj_tests.chat_templates import chat, write_tokenizer
from dj_tests.embeddings import SMALL_MODEL, embed_by_length, embedding_with
from dj_tests.pictures import encode, picture
from dj_tests.project import Project, click, docs
from dj_tests.servers import ScriptedModel

KNOWN = Path(__file__).with_name("outputs.json")
PROSE = "The river rose in the night, and by morning the mill stood in water. That had not happened for years.\n"
TEXTS = [
    PROSE * 8,
    PROSE * 8 + "One more line.",
    "  CafÃ©\u00a0“quoted” ＡＢＣ…\t<b>bold</b> &amp; ann@example.org, 10.0.0.1, +1 202 555 0100, https://example.org/a\r\n",
    "河水在夜里上涨，到了早晨磨坊已经泡在水里。" * 5,
    "• buy\n• now...\n### ### {javascript} lorem ipsum\n" * 4,
    "",
]
NEED_A_MODEL = {name for name, rule in RULES.items() if rule.models or rule.asks}
"""Their scores differ in the last digits between processors."""
SETTINGS = {name: {"file": "list.txt"} for name in ("flagged_words", "stopwords", "url_blocklist")}
SETTINGS |= {"field": {"name": "n", "min_value": 2}, "decontaminate": {"against": "list.txt"}}
SETTINGS |= {"replace": {"pattern": "r.v"}, "remove_long_words": {"max_len": 6}, "suffix": {"suffixes": ".csv"}}
STEPS = [
    {"annotate": {"chars": "length", "quality": "fineweb_quality", "start": "pinned_maps:start"}},
    {"select": {"by": "chars", "top": "80%"}},
    {"map": "pinned_maps:twice"},
    {"map": {"template": {"label": "{start} {chars}"}}},
    {"map": {"rename": {"url": "link"}}},
    {"select": {"sample": 1, "per": "chars"}},
]
GENERATING_STEPS = [
    {"generate": {"model": "m", "prompt": "Rewrite:\n\n{text}", "samples": 2}},
    {"generate": {"model": "m", "prompt": "{url}", "into": "draft"}},
    {"generate": {"model": "m", "into": "messages"}},
]
CHAT_STEPS = [
    {"filter": [{"mask_emails": {"role": "assistant"}}, {"length": {"role": "assistant", "min_chars": 1}}]},
    {"annotate": {"score": {"length": {"role": "assistant"}}}},
    {"select": {"by": "score", "pair": True}},
]
FUNCTIONS = "def start(text): return text[:3]\ndef twice(row): return [row, row]\n"
OF_LIBRARIES = ("index.sqlite", "checksums.json")
"""SQLite's bytes follow its version, which comes with Python."""


def write_project(project, model):
    pages = [{"text": text, "url": f"https://{n}.example.org/", "n": n} for n, text in enumerate(TEXTS)]
    project.write("data/pages.jsonl", [*pages, {"instruction": "Add", "output": "2"}, {"other": 1}])
    project.write("data/more.csv", "id;text\n007;One\n")
    project.write("data/more.json", json.dumps(docs("array", 2), indent=1))
    project.write("data/note.md", "# A note\r\n")
    project.write("data/a.wet", "WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 1\r\n\r\na\r\n\r\n")
    with tarfile.open(project.write("pictures.tar", b""), "w") as tar:
        for name in ("a.gif", "a.txt"):
            (info := tarfile.TarInfo(name)).size = 6
            tar.addfile(info, io.BytesIO(b"GIF89a"))
    project.write(
        "days/0", gzip.compress("".join(click(n % 2, [n], [f"{n % 3}a"]) for n in range(9)).encode(), mtime=0)
    )
    pq.write_table(pa.table({"tokens": [[1, 2, 3], [4]]}), project.write("tokens.parquet", b""))
    project.write("films.csv", "y,year,genres\n" + "".join(f"1,{n * n}.1,a|{n % 3}\n" for n in range(9)))
    turns = [[{"role": "user", "content": "Well?"}, {"role": "assistant", "content": text}] for text in TEXTS]
    project.write("graded.jsonl", [{"messages": messages} for messages in turns])
    project.write("pinned_maps.py", FUNCTIONS)
    project.write("list.txt", "1.example.org\nriver\n" + PROSE)
    project.write("chats.jsonl", [chat(text, text[:n]) for n, text in enumerate(TEXTS[:-1], start=1)])
    # BMP is the same from every library, and these are too small to be resized.
    photos = [encode(picture(n % 2, (40 + 20 * n, 30 + 15 * n)), "BMP") for n in range(4)]
    embedded = [{"bytes": base64.b64encode(photo).decode()} for photo in (*photos, photos[0][:99])]
    project.write("photos/a.jsonl", [{"text": "A photo.", "image": image} for image in embedded])
    splits = {"train": 0.7, "val": 0.3}
    datasets = {
        "web": {
            "source": "data",
            "dedup": "exact",
            "splits": splits,
            "export": "jsonl",
        },
        "near": {"from": "web", "dedup": "near", "shards": {"shuffle_seed": 1}},
        "simhash": {"from": "web", "dedup": {"simhash": {"against": "pictures"}}},
        "lines": {"from": "web", "dedup": {"lines": {"against": "pictures"}}},
        "paragraphs": {"from": "web", "dedup": {"lines": {"unit": "paragraph", "per": "n"}}},
        "best": {"from": "web", "dedup": {"near": {"field": "url", "ngram": 1, "keep": {"highest": "n"}}}},
        "pairs": {"from": "web", "qa": {"model": "m"}},
        "pictures": {"source": "pictures.tar", "export": {"file": "all.jsonl"}},
        "photos": {"source": "photos/a.jsonl", "dedup": "image"},
        "albums": {"from": "photos", "dedup": {"image": {"match": "any", "against": "photos"}}, "shards": False},
        "meanings": {"from": "web", "dedup": {"semantic": {"model": SMALL_MODEL}}, "shards": False},
        "open": {"from": "web", "steps": STEPS},
        "generated": {"from": "web", "steps": GENERATING_STEPS},
        "graded": {"source": "graded.jsonl", "steps": CHAT_STEPS},
        "chunks": {"source": "list.txt", "steps": [{"map": {"chunk": {"max_chars": 60, "overlap": 20}}}]},
        "feeder": {"from": "web", "shards": False},
        "grouped": {"from": "feeder", "shards": {"group_by": "n"}},
        "shuffled": {"from": "web", "shards": {"mix": "dataset", "max_samples": 3}},
        "bundled": {"from": "web", "shards": {"mix": "neighbours"}},
        "pool": {"from": ["web", "pairs"]},
        "bpe": {"from": "web", "vocabulary": {"bpe_size": 300}, "export": "megatron"},
        "films": {
            "source": {"path": "films.csv", "numeric": "year", "categorical_lists": "genres", "separator": "|"},
            "vocabulary": {"standardize": True, "buckets": 3},
            "export": "tsv",
        },
        "chat_packs": {
            "source": "chats.jsonl",
            "vocabulary": {"tokenizer": write_tokenizer(project, "llama3"), "chat_template": True},
            "shards": {"pack": 512},
        },
        "tokens": {"source": "tokens.parquet", "shards": {"pack": 3}},
        "clicks": {"source": {"path": "days", "format": "criteo"}, "vocabulary": {}, "export": "tsv"},
    }
    for name in RULES.keys() - NEED_A_MODEL:
        datasets[f"by_{name}"] = {
            "from": "pairs" if RULES[name].needs_pairs else "photos" if issubclass(RULES[name], MediaRule) else "web",
            "filter": [{name: SETTINGS.get(name)}],
        }
    blends = {"mix": {"train": {"blend": [{"dataset": "web", "weight": 2}, {"dataset": "pairs"}]}}}
    blends["one_group"] = {"train": {"dataset": "grouped", "group": "(missing)"}}
    project.recipe(dict(sorted(datasets.items())), blends=blends, models={"m": model.settings}, partitions=1)


def outputs(project, model):
    write_project(project, model)
    plan, found = project.plan(), {}
    for step in (step for pipeline in build_pipelines(plan.recipe_file).values() for step in pipeline.steps):
        if step.name.startswith("by_") and not isinstance(step, FilterStep):
            continue
        with embedding_with(embed_by_length):
            results = run_step(plan, step, None, Progress()).results
        made = [described(plan, step, unit, result) for unit, result in results.items()]
        found[str(step)] = " ".join(
            hash_json(each)[:12] for each in ([plan.fingerprint(step, u) for u in results], made)
        )
    return dict(sorted(found.items()))


def described(plan: Plan, step, unit, result):
    files = {name: blob.digest for name, blob in result.files.items() if not name.endswith(OF_LIBRARIES)}
    facts = [digest for _, digest in result.facts["files"].values()] if step.stage == "file" else result.facts
    passes = step.passes(plan.context(step)) if isinstance(step, FilterStep) else ()
    signals = [each.load(plan.store.output, plan.require_result(step.upstream, unit).table()).digest for each in passes]
    return [{name: table.digest for name, table in result.tables.items()}, files, facts, signals]


def changed_silently(before, now):
    return [step for step, both in now.items() if both != (old := before.get(step, "?")) and both[:12] == old[:12]]


def test_an_output_changes_only_with_its_fingerprint(project, model):
    before, now = json.loads(KNOWN.read_text()), outputs(project, model)
    assert changed_silently(before, now) == [], "Raise the version of these steps, or of their rules."
    assert now == before, f"Fingerprints have changed. If that is meant: python -m {__name__}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as server:
        now = outputs(Project(folder), server)
        server.shutdown()
    if steps := changed_silently(json.loads(KNOWN.read_text()), now):
        raise SystemExit(f"First raise the version of: {', '.join(steps)}")
    KNOWN.write_text(json.dumps(now, indent=1) + "\n")
