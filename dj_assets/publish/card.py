"""Makes a version's card: the README.md that gives its sources, recipe and rows, and shows how to load it.

A version is one published state of a dataset or blend. Its provenance is where its rows came from. The example loads it
with the data loader Energon.
"""

from collections.abc import Iterable, Sequence

import yaml

from dj_assets.energon.shard_facts import GroupCounts, SplitCounts
from dj_assets.publish.groups import GROUPS_FILE
from dj_assets.publish.markdown import Cell, code_block, escape_markdown, markdown_table
from dj_assets.publish.provenance import Provenance
from dj_resources.control_codes import printable

COUNTED_UNITS = ("rows", "samples", "tokens", "padding", "bytes")
RECIPE_SECTIONS = ("models", "datasets", "blends")
RECIPE_WIDTH = 116
"""The width in characters at which the recipe's YAML is wrapped."""

ENERGON_EXAMPLE = """\
from megatron.energon import {imports}

output = "out"  # Where the output folder is now: a path, or msc://profile/prefix
{encoder}dataset = get_train_dataset(
    f"{{output}}/{entry}",
    split_part="{split}",
    batch_size={batch_size},
    shuffle_buffer_size=100,
    max_samples_per_sequence=100,
    worker_config=WorkerConfig.default_worker_config(num_workers=0),
{arguments})
{first} = next(iter(get_loader(dataset)))
"""
CRUDE_ENCODER = """

class Encoder(DefaultTaskEncoder):
    cookers = [Cooker(stateless(lambda parts, **aux: {"key": parts["__key__"], "parts": [parts]}))]


"""
"""Energon loads crude (undecoded) samples only through a task encoder that has a cooker, a function to convert them."""


def version_card(version: str, summary: Sequence[str], how_to_load: Sequence[str], provenance: Provenance) -> str:
    """Return the text of a card. `summary` and `how_to_load` are paragraphs of Markdown."""
    name = version.split("/")[1]
    introduction = f"The version `{version}`, which never changes. `dj-assets pin` keeps it from `gc`."
    sections = {
        f"# {name}": [introduction, *summary],
        "## Loading": how_to_load,
        "## Sources": _source_paragraphs(provenance),
        "## Rows left after each stage": _stage_paragraphs(provenance),
        "## Recipe": _recipe_paragraphs(provenance),
    }
    blocks = []
    for heading, paragraphs in sections.items():
        if paragraphs:
            blocks += [heading, *paragraphs]
    return "\n\n".join(blocks) + "\n"


def _source_paragraphs(provenance: Provenance) -> list[str]:
    paragraphs = []
    for dataset, source in provenance["sources"].items():
        file_count = source["files"]
        first_names = source["first"]
        sentence = f"{dataset} is read from {file_count:,} {'files' if file_count > 1 else 'file'}"
        if file_count > len(first_names):
            sentence += f", of which the first {len(first_names)} are"
        paragraphs += [f"{sentence}:", code_block("text", "\n".join(first_names))]
    return paragraphs


def _stage_paragraphs(provenance: Provenance) -> list[str]:
    rows = [[stage, kept, rejected] for stage, (kept, rejected) in provenance["stages"].items()]
    return [markdown_table(["Stage", "Rows", "Set aside"], rows)] if rows else []


def _recipe_paragraphs(provenance: Provenance) -> list[str]:
    recipe = {section: provenance[section] for section in RECIPE_SECTIONS if provenance[section]}
    text = yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True, default_flow_style=None, width=RECIPE_WIDTH)
    return ["Defaults, servers and the start of absolute paths are left out.", code_block("yaml", text)]


def energon_example(
    entry: str, splits: Iterable[str], is_crude: bool, extra_arguments: Sequence[str] = (), can_batch: bool = True
) -> str:
    """Return a code block that loads one batch with Energon, or else one sample.

    `entry` is the path to open, relative to the output.
    """
    split_names = list(splits)
    split = "train" if "train" in split_names or not split_names else split_names[0]
    imports = ["WorkerConfig", "get_loader", "get_train_dataset"]
    arguments = list(extra_arguments)
    if is_crude:
        imports = ["Cooker", "DefaultTaskEncoder", *imports, "stateless"]
        arguments.append("task_encoder=Encoder()")
    code = ENERGON_EXAMPLE.format(
        imports=", ".join(imports),
        encoder=CRUDE_ENCODER if is_crude else "",
        entry=entry,
        split=split,
        batch_size=8 if can_batch else None,
        first="batch" if can_batch else "sample",
        arguments="".join(f"    {argument},\n" for argument in arguments),
    )
    return code_block("python", code)


def splits_table(counts_by_split: SplitCounts) -> str:
    if not counts_by_split:
        return "It has no rows."
    counted = set().union(*counts_by_split.values())
    units = [unit for unit in COUNTED_UNITS if unit in counted]
    rows: list[list[Cell]] = [[split, *map(counts.get, units)] for split, counts in counts_by_split.items()]
    return markdown_table(["Split", *map(str.capitalize, units)], rows)


def groups_paragraphs(field: str, groups: GroupCounts) -> list[str]:
    """Return the section about the groups of `shards.group_by`, with a line for each group in each of its splits."""
    if not groups:
        return []
    lines = [(group, split, counts) for group, splits in groups.items() for split, counts in splits.items()]
    units = [unit for unit in COUNTED_UNITS if any(unit in counts for _, _, counts in lines)]
    rows: list[list[Cell]] = [[printable(group), split, *map(counts.get, units)] for group, split, counts in lines]
    introduction = f"Each value of {escape_markdown(field)} has shards of its own, which `{GROUPS_FILE}` lists."
    return ["## Groups", introduction, markdown_table(["Group", "Split", *map(str.capitalize, units)], rows)]
