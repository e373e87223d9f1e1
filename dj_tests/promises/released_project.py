"""Writes `stores/released.tar.xz`: a project with `released_recipe.yaml`, and the output that the release made of it.

The archive holds the recipe and the inputs too, so the tests read nothing else. To write it again:

    git worktree add /tmp/release 9db7660
    python -m dj_tests.promises.released_project /tmp/release
"""

import bz2
import gzip
import io
import json
import lzma
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from dj_tests.project import Project, click
from dj_tests.servers import ScriptedModel

ARCHIVE = Path(__file__).with_name("stores") / "released.tar.xz"
RECIPE = Path(__file__).with_name("released_recipe.yaml")
BACKEND_LOG = "asked.log"
"""The file beside the recipe to which the custom backend adds a line for each request."""

PLUGINS = f'''
from pathlib import Path

from dj_assets.filters import Filter
from dj_resources.models import LanguageModel, Reply


def rename(text: str, old: str, new: str = "") -> str:
    return text.replace(old, new)


def lacks(text: str, word: str = "spam") -> bool:
    return word not in text


def vowel_share(text: str) -> float:
    return sum(map(text.count, "aeiou")) / max(len(text), 1)


class Commas(Filter):
    max_commas: int = 100
    marks: frozenset[str] = frozenset(",")

    def signal(self, text):
        return text.str.count_matches("|".join(sorted(self.marks)))

    def keep(self, commas):
        return commas <= self.max_commas


def read_sayings(file):
    for entry in file.read().decode().split("\\n%\\n"):
        yield {{"text": entry, "length": len(entry)}}


class Canned(LanguageModel):
    def __init__(self, model, score):
        self.name, self.score = model, score

    def identity(self):
        return f"{{self.name}}: {{self.score}}"

    def complete(self, requests, compute, deliver):
        for request in requests:
            with Path(__file__).with_name("{BACKEND_LOG}").open("a") as log:
                print(repr(request.messages), file=log)
            is_rating = request.messages[-1].content.startswith("Rate")
            text = f"Score: {{self.score}}" if is_rating else "Question: Who says so?\\nAnswer: Sailors."
            deliver(request, Reply(text))
'''
PAGES = [
    "The river rose in the night, and by morning the mill stood in water. That had not happened for years.",
    "THE RIVER ROSE IN THE NIGHT, AND BY MORNING THE MILL STOOD IN WATER. THAT HAD NOT HAPPENED FOR YEARS. ",
    "The river rose in the night, and by morning the mill stood in water. That had not happened for years!",
    "Write to the clerk at ann@example.org or call +1 202 555 0100. The files are on 10.0.0.1 and ftp://example.org/a.",
    "  The CafÃ©\u00a0by the bridge serves “strong” tea…\t\r\n\r\n\r\n• It opens in the morning and shuts at dusk.",
    "Nobody in the town remembers who planted the orchard, but everyone knows where the best pears fall.",
    "The darn gate in the lower field will not shut, and the sheep have found that out.",
    "Which bird builds its nest in the bank of the stream? The children were asked that in the spring.",
    "A new casino is planned in the old harbour, and the fishermen are not pleased about it.",
    "The ferry leaves at seven in summer. In winter it waits for the fog to lift from the water.",
    "Bakers in the upper street light their ovens long before the first carts arrive from the farms.",
    "河水在夜里上涨，到了早晨磨坊已经泡在水里。",
    "Too short.",
]
REVIEWS = [
    "r0;Café kettle;It boils fast, and the lid stays shut.",
    'r1;Garden spade;The "steel" bent in a week, sadly.',
    "r2;Wool socks;Warm enough for the hills, and they wash well.",
    "r3;Wool socks;Warm enough for the hills, and they wash well.",
    "r4;Desk lamp;The light is kind to the eyes, but the arm droops.",
    "r5;Rain coat;It kept me dry all the way home.",
]
ANSWERS = {"r0": "We are glad it boils.", "r1": "Send the spade back!", "r2": "Thank you kindly.", "r4": "Tighten it."}
TEXT_SAMPLES = {
    "sample_type": {"__module__": "megatron.energon", "__class__": "TextSample"},
    "field_map": {"text": "txt"},
}


def write_text_sources(project):
    pages = [
        {"text": text, "url": f"https://site{number}.example.org/a", "stars": number + 1, "topic": "river", "junk": 1}
        for number, text in enumerate(PAGES)
    ]
    project.write("data/web/pages.jsonl", [*pages, {"no_text": True}])
    project.write("data/web/array.json.bz2", bz2.compress(b'[{"text": "The first frost came in October."}]'))
    project.write(
        "data/web/held_out.tsv.xz", lzma.compress(b"text\ttopic\nThe owl sleeps in the barn all day.\ttown\n")
    )
    project.write("data/web/note.md", "# A note\r\nThe path to the well is muddy in March.\r\n")
    project.write("data/web/draft.tmp", "Left out.")
    project.write("data/crawl.wet", "WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 7\r\n\r\nA crawl\r\n\r\n")
    project.write("data/reviews.csv", "\n".join(REVIEWS).encode("windows-1252"))
    answers = [{"code": code, "answer": {"body": body}} for code, body in ANSWERS.items()]
    project.write("data/answers.json", json.dumps({"data": {"rows": answers}}))
    turns = [{"role": "user", "content": "Is it  raining?"}, {"role": "assistant", "content": "Not yet."}]
    project.write("data/chats/may/a.jsonl", [{"messages": turns}, {"instruction": "Add one and one", "output": "2"}])
    project.write("data/chats/may/_SUCCESS", "")
    project.write("data/sayings/sea", "A calm sea trains no sailor.\n%\nMend the net before the tide turns.")
    project.write("data/lines.txt", "the river rose\nthe mill stood\n")


def write_media_sources(project):
    project.write("data/photos.jsonl", [{"text": "A dot.", "picture": "dot.gif"}])
    project.write("data/pictures/dot.gif", b"GIF89a")
    write_tar(project.write("data/samples.tar", b""), {"a.gif": b"GIF89a", "a.txt": b"Another dot."})


def write_numeric_sources(project):
    arrays = pa.table({"tokens": [[1, 2, 3], [4], [5, 6]], "note": ["a", "b", "c"]})
    with pa.ipc.new_file(project.write("data/arrays.arrow", b""), arrays.schema) as writer:
        writer.write(arrays)
    clicks = "".join(click(number % 2, [number], [f"{number % 4}a"]) for number in range(6))
    project.write("data/day_0", gzip.compress(clicks.encode(), mtime=0))
    project.write("data/day_1", click(1, [3], ["ff"]))
    sales = {"bought": [1, 0, 1, 0], "price": [2.5, None, 4.0, 1.0], "city": ["Oslo", "Oslo", "Lima", None]}
    pq.write_table(pa.table(sales), project.write("data/sales.parquet", b""))


def write_lists(project):
    project.write("lists/flagged.json", json.dumps({"en": ["darn"], "de": ["mist"]}))
    project.write("lists/stop.txt", "the\nin\n")
    project.write("lists/sites.txt", "site9.example.org\n")
    project.write("lists/exam.jsonl", [{"question": "Which bird builds its nest in the bank of the stream?"}])
    project.write("lists/takedowns.txt", "r4\n")
    project.write("lists/frozen/feature_0_vocab", "Lima\nOslo\n")
    project.write("lists/dataset.yaml", yaml.safe_dump(TEXT_SAMPLES))
    words = {"type": "WordLevel", "vocab": {"?": 0, "the": 1, "river": 2, "mill": 3}, "unk_token": "?"}
    project.write("lists/tokenizer.json", json.dumps({"model": words, "pre_tokenizer": {"type": "Whitespace"}}))


def write_outside_members(project):
    """Write a dataset that Energon itself prepares, and a metadataset that names it."""
    from megatron.energon import BaseWebdatasetFactory
    from megatron.energon.epathlib import EPath

    shard = project.write("outside/prepared/part.tar", b"")
    write_tar(shard, {f"{number}.txt": b"From elsewhere." for number in range(4)})
    BaseWebdatasetFactory.prepare_dataset(
        EPath(shard.parent), [shard.name], split_parts_ratio=[("train", 1)], workers=1
    )
    project.write("outside/prepared/.nv-meta/dataset.yaml", yaml.safe_dump(TEXT_SAMPLES))
    other_split = {"split_parts": {"train": [shard.name]}, "exclude": [f"{shard.name}/1"]}
    project.write("outside/prepared/.nv-meta/other_split.yaml", yaml.safe_dump(other_split))
    member = {"path": "prepared", "weight": 2, "subflavors": {"origin": "outside"}, "subset": {"range": ["0%", "50%"]}}
    metadataset = {"__module__": "megatron.energon", "__class__": "MetadatasetV2"}
    project.write("outside/mix.yaml", yaml.safe_dump(metadataset | {"splits": {"train": {"blend": [member]}}}))


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))


def write_project(project):
    project.write("recipe.yaml", RECIPE.read_text())
    project.write("released_plugins.py", PLUGINS)
    write_text_sources(project)
    write_media_sources(project)
    write_numeric_sources(project)
    write_lists(project)
    write_outside_members(project)


def run_release(checkout, project):
    with ScriptedModel() as server:
        environment = os.environ | {"PYTHONPATH": str(checkout), "MODEL_URL": server.settings["url"]}
        environment.pop("DAGSTER_HOME", None)
        command = [sys.executable, "-m", "dj_assets", "run", "recipe.yaml"]
        subprocess.run(command, cwd=project.folder, env=environment, check=True)
        server.shutdown()


def as_archived(member):
    """Leave out what is no part of the store, and the owner and time of the rest."""
    if Path(member.name).name in (".dj-assets", "__pycache__", BACKEND_LOG):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(checkout):
    if not (checkout / "dj_assets").is_dir():
        raise SystemExit(f"{checkout} is not a checkout of dj-assets.")
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder)
        write_project(project)
        run_release(checkout, project)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(folder, ".", filter=as_archived)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
