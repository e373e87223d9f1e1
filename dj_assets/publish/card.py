"""A version's README.md: its sources, recipe, rows and mixture, and how to load it."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import yaml

from dj_assets.publish.provenance import Provenance

LOADING = """\
from megatron.energon import {imports}

output = "out"  # Where the output folder is now: a path, or msc://profile/prefix
{cooker}dataset = get_train_dataset(
    f"{{output}}/{entry}",
    split_part="{split}",
    batch_size=8,
    shuffle_buffer_size=100,
    max_samples_per_sequence=100,
    worker_config=WorkerConfig.default_worker_config(num_workers=0),
{arguments})
batch = next(iter(get_loader(dataset)))
"""
COOKER = """

class Encoder(DefaultTaskEncoder):
    cookers = [Cooker(stateless(lambda parts, **aux: {"key": parts["__key__"], "parts": [parts]}))]


"""


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [[f"{cell:,}" if isinstance(cell, int) else _as_text(cell or "") for cell in row] for row in rows]
    rule = ["---:" if all(re.match(r"[\d,.%]*$", row[at]) for row in cells) else "---" for at in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *cells))


def _as_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))


def fenced(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def loading(entry: str, splits: Iterable[str], is_crude: bool, arguments: Sequence[str] = ()) -> str:
    names = list(splits)
    imports = ["WorkerConfig", "get_loader", "get_train_dataset"]
    if is_crude:
        imports, arguments = (
            ["Cooker", "DefaultTaskEncoder", *imports, "stateless"],
            [*arguments, "task_encoder=Encoder()"],
        )
    code = LOADING.format(
        imports=", ".join(imports),
        cooker=COOKER * is_crude,
        entry=entry,
        split="train" if "train" in names or not names else names[0],
        arguments="".join(f"    {argument},\n" for argument in arguments),
    )
    return fenced("python", code)


def splits_table(splits: Mapping[str, Mapping[str, int]]) -> str:
    units = [unit for unit in ("rows", "samples", "tokens", "bytes") if any(unit in each for each in splits.values())]
    rows = ([split, *(counts.get(unit) for unit in units)] for split, counts in splits.items())
    return table(["Split", *map(str.capitalize, units)], rows) if splits else "It has no rows."


def front_matter(formats: Collection[str], splits: Iterable[str]) -> str:
    """Tells `datasets.load_dataset`, given the folder, which files hold the rows. It reads one format to a folder."""
    extension = next((each for each in ("parquet", "jsonl") if each in formats), None)
    files = [{"split": split, "path": f"{extension}/{split}/*.{extension}"} for split in splits if extension]
    configs = {"configs": [{"config_name": "default", "data_files": files}]}
    return f"---\n{yaml.safe_dump(configs, sort_keys=False)}---\n\n" if files else ""


def card(version: str, summary: Sequence[str], load: Sequence[str], provenance: Provenance) -> str:
    """`summary` and `load` are paragraphs."""
    name, stages = version.split("/")[1], provenance["stages"]
    sources = [
        f"{dataset} is read from {found['files']:,} file{'s' * (found['files'] > 1)}"
        + (f", of which the first {len(found['first'])} are:" if found["files"] > len(found["first"]) else ":")
        + "\n\n"
        + fenced("text", "\n".join(found["first"]))
        for dataset, found in provenance["sources"].items()
    ]
    recipe = {section: provenance[section] for section in ("models", "datasets", "blends") if provenance[section]}
    written = yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True, default_flow_style=None, width=116)
    sections = {
        f"# {name}": [f"The version `{version}`, which never changes. `dj-assets pin` keeps it from `gc`.", *summary],
        "## Loading": load,
        "## Sources": sources,
        "## Rows left after each stage": [table(["Stage", "Rows", "Set aside"], ([k, *v] for k, v in stages.items()))]
        * bool(stages),
        "## Recipe": ["Defaults, servers and the start of absolute paths are left out.", fenced("yaml", written)],
    }
    return "\n\n".join(part for title, parts in sections.items() if parts for part in (title, *parts)) + "\n"
