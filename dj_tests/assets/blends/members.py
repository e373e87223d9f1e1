"""Small datasets whose samples say where they are from, and what a trainer would bring: joiners and cookers."""

import io
import tarfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from megatron.energon import BaseWebdatasetFactory, Sample, TextSample
from megatron.energon.epathlib import EPath

from dj_resources.errors import UserError


def numbered(project, name, numbers=55, padding="", **settings):
    """A dataset whose texts are `a 0`, `a 1` and so on, with the number as the id."""
    numbers = range(numbers) if isinstance(numbers, int) else numbers
    project.write(f"{name}.jsonl", [{"id": str(n), "text": f"{name} {n}{padding}", "n": n} for n in numbers])
    return {name: {"source": {"path": f"{name}.jsonl", "id": "id"}, "shards": {"max_samples": 10}} | settings}


def several(project, names, numbers=55, **settings):
    return {name: numbered(project, name, numbers, **settings)[name] for name in names}


def publish(project, datasets, train, mixed=False, **blends):
    """Builds a blend `mix` with this train split, and gives its file."""
    project.recipe(datasets, blends={"mix": {"train": train, "mixed_types": mixed}} | blends)
    project.build()
    return project.out / "mix.yaml"


def refusal(project, datasets, train, **blends):
    with pytest.raises(UserError) as raised:
        publish(project, datasets, train, **blends)
    assert not (project.out / "mix.yaml").exists()
    assert not list(project.out.glob("blends/mix/*/*"))
    return str(raised.value)


def in_the_docs(heading):
    page = (Path(__file__).parents[3] / "docs/guides/training.md").read_text()
    return page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def origins(samples):
    return Counter(sample.text.split()[0] for sample in samples)


def numbers(samples):
    return [int(sample.text.split()[1]) for sample in samples]


def theirs(folder, name, count=20, exclude=(), **config):
    """Two tars from the standard library, prepared by Energon. The second is `val` too."""
    folder.mkdir(parents=True)
    for shard in range(2):
        with tarfile.open(folder / f"part-{shard}.tar", "w") as tar:
            for n in range(shard * count // 2, (shard + 1) * count // 2):
                info = tarfile.TarInfo(f"{n}.txt")
                info.size = len(text := f"{name} {n}".encode())
                tar.addfile(info, io.BytesIO(text))
    BaseWebdatasetFactory.prepare_dataset(
        EPath(folder), ["part-0.tar", "part-1.tar"], split_parts_ratio=[("train", 1)], workers=1
    )
    text = {"sample_type": {"__module__": "megatron.energon", "__class__": "TextSample"}, "field_map": {"text": "txt"}}
    (folder / ".nv-meta/dataset.yaml").write_text(yaml.safe_dump(config or text))
    splits = {"split_parts": {"train": ["part-{0..1}.tar"], "val": ["part-1.tar"]}, "exclude": list(exclude)}
    (folder / ".nv-meta/split.yaml").write_text(yaml.safe_dump(splits))
    return folder


def metadataset(project, name, kind="MetadatasetV2", **splits):
    document = {"__module__": "megatron.energon", "__class__": kind, "splits": splits}
    return project.write(name, yaml.safe_dump(document, sort_keys=False))


@dataclass
class Pair(Sample):
    texts: tuple

    @classmethod
    def from_joined(cls, *samples):
        return cls.derive_from(samples[0], texts=tuple(sample and sample.text for sample in samples))


def by_name(question, answer):
    return TextSample.derive_from(question, text=f"{question.text} / {answer.text}")


PAIR, BY_NAME = f"{__name__}:Pair", f"{__name__}:by_name"
