"""Follows docs/examples/llava.md, with the real SigLIP."""

import json
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from dj_assets.cli.main import main
from dj_tests.manual.following import edit, run_commands, run_loader, table_rows
from dj_tests.manual.pages import blocks
from dj_tests.pictures import decode, published_parts
from dj_tests.project import Project

PAGE = "docs/examples/llava.md"


@pytest.fixture
def llava(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return Project(project.folder / "llava")


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_guide_from_init_to_the_loader(llava, capsys):
    run_commands(PAGE, "From captioned photos to a vision-language model's input", capsys)
    run_commands(PAGE, "See what happened", capsys)
    rows = read_rows(llava.folder / "data/photos/captions.jsonl")
    step_by_image = {image: step for image, step, _ in table_rows(PAGE, "See what happened")}
    rejected = llava.show("--rejected", name="photos")
    assert {Path(rows[row["_line"] - 1]["image"]).name: row["_stage"] for row in rejected} == step_by_image
    assert {row["id"] for row in llava.show("--rejected", name="text")} == {"menu", "tides-copy"}

    kept = {row["caption"]: row["image"] for row in rows if Path(row["image"]).name not in step_by_image}
    published = {caption: decode(parts["jpg"]) for caption, parts in published_parts(llava, "photos").items()}
    assert len(kept) == 8 and published.keys() == kept.keys()
    assert {(image.format, image.size) for image in published.values()} == {("JPEG", (336, 252))}

    edit(llava.path, "max_side: 336", "max_side: 224")
    edit(llava.path, "min_value: 0.03", "min_value: 0.04")
    stages = json.loads(llava.cli("status", "--json").out)["datasets"]["photos"]["stages"]
    assert (stages["score"]["stale"], stages["resize"]["stale"]) == (0, 1)
    larger_shards = llava.shards("photos")
    run_commands(PAGE, "Change something", capsys)
    assert not any(shard.exists() for shard in larger_shards)
    run_commands(PAGE, "Load it", capsys)

    originals = {}
    for caption, name in kept.items():
        with Image.open(llava.folder / "data/photos" / name) as image:
            originals[f"<image>\n{caption}"] = np.asarray(image.convert("RGB").resize((224, 168))) / 255
    articles = read_rows(llava.folder / "data/text/articles.jsonl")
    texts = {row["text"] for row in articles if row["id"] not in ("menu", "tides-copy")}
    drawn = Counter()
    for batch in islice(run_loader(PAGE)["batches"], 100):
        for images, text in zip(batch["images"], batch["texts"], strict=True):
            assert len(images) == (text in originals)
            if images and text not in drawn:
                assert np.abs(images[0].permute(1, 2, 0).numpy() - originals[text]).mean() < 0.02
            drawn[text] += 1
    assert drawn.keys() == originals.keys() | texts
    assert sum(drawn[text] for text in originals) / drawn.total() == pytest.approx(0.8, abs=0.06)


def test_a_served_model_writes_new_captions(llava, model):
    assert main(["init", "--example", "llava"]) == 0
    model.answer = lambda _: "A drawing."
    [recipe] = map(yaml.safe_load, blocks(PAGE, "yaml"))
    llava.recipe(recipe["datasets"], models={"captioner": model.settings | {"retry_seconds": 5}})
    llava.build()
    rows = read_rows(llava.folder / "data/photos/captions.jsonl")
    readable = {row["id"]: row["caption"] for row in rows if row["id"] not in ("not-found", "truncated")}
    captioned = llava.show(name="photos")
    assert {row["_key"]: row["original_caption"] for row in captioned} == readable
    assert {row["text"] for row in captioned} == {"A drawing."}


def test_dedup_per_text_keeps_each_caption_of_an_image(llava):
    assert main(["init", "--example", "llava"]) == 0
    edit(llava.path, "{image: {keep:", "{image: {per: text, keep:")
    photos = yaml.safe_load(llava.path.read_text())["datasets"]["photos"]
    llava.recipe({"photos": photos | {"steps": photos["steps"][:3]}})
    llava.build()
    assert {"boat", "boat-small"} <= {row["_key"] for row in llava.show(name="photos")}
