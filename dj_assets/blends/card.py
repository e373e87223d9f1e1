"""Makes a blend's card, the README.md in its published folder, by adding the mixture to what every card has.

The card has a table of each split's members, which are its datasets and joins, and examples of loading the blend with
the data loader Energon and with Hugging Face's `datasets`.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from dj_assets.blends.facts import SplitSummary
from dj_assets.blends.flatten import find_type_clash
from dj_assets.blends.mixture import HELD_OUT_SPLITS, Mixture, drawn_shares
from dj_assets.energon.prepared import CRUDE_SAMPLE_TYPE
from dj_assets.publish.card import energon_example, version_card
from dj_assets.publish.datasets_card import ChatExport, front_matter, trl_paragraphs
from dj_assets.publish.markdown import Cell, code_block, markdown_table
from dj_assets.publish.provenance import Provenance
from dj_assets.recipe import Blend
from dj_resources.control_codes import printable

DATASETS_EXAMPLE = """\
import datasets

output = "out"  # Where the output folder is now
files = {{split: f"{{output}}/{version}/{extension}/{{split}}/*.{extension}" for split in {splits}}}
rows = datasets.load_dataset("{reader}", data_files=files)
"""
DATASETS_READERS = {"parquet": "parquet", "jsonl": "json"}
"""What the `datasets` library calls the reader of each format."""
JOIN_NOTE = (
    "It has a join, so the trainer must be able to import the joiner. Loading it also mends two faults of joins in"
    " Energon 7.4.1, with the Python file under `views/`."
)
MIXED_TYPES_NOTE = (
    "Its members load as different types. To get batches, pass a `task_encoder` that makes the samples alike. Without"
    " one, Energon skips each batch that has several types."
)
MEGATRON_NOTE = "`megatron/<split>.txt` has Megatron's weights and prefixes, which start at this folder."


def format_percent(share: float) -> str:
    """Format a share as a percentage, with more digits if it would otherwise look like zero."""
    is_tiny = 0 < share < 0.001
    return f"{share:.4%}" if is_tiny else f"{share:.1%}"


def blend_card(
    name: str,
    blend: Blend,
    version: str,
    mixtures: Mapping[str, Mixture],
    summaries: Mapping[str, SplitSummary],
    dataset_versions: Mapping[str, str],
    provenance: Provenance,
    chat_export: ChatExport | None,
) -> str:
    """Return the text of the card. `version` is the blend's folder, relative to the output.

    `mixtures` and `summaries` are by split. `dataset_versions` maps each dataset's name to its version's folder.
    """
    paragraphs = ["## Mixture"]
    for split, summary in summaries.items():
        paragraphs += _split_paragraphs(split, summary)
    if dataset_versions:
        links = [f"[{dataset}](../../../{folder}/README.md)" for dataset, folder in dataset_versions.items()]
        paragraphs.append(f"The cards of its datasets: {', '.join(links)}.")
    how_to_load = _energon_paragraphs(f"{version}/{name}.yaml", mixtures)
    how_to_load += _export_paragraphs(blend, version, chat_export)
    header = front_matter(blend.export.formats, blend.splits, chat_export)
    return header + version_card(version, paragraphs, how_to_load, provenance)


def _split_paragraphs(split: str, summary: SplitSummary) -> list[str]:
    paragraphs = [f"### {split}", _members_table(summary["members"])]
    if summary["mode"] == "blend_epochized":
        epoch_samples = sum(member["in_an_epoch"] for member in summary["members"])
        paragraphs.append(f"An epoch has {epoch_samples:,} samples.")
    if split in HELD_OUT_SPLITS and summary["mode"] != "single":
        paragraphs.append("`get_val_dataset` reads each sample once, whatever the shares.")
    return paragraphs


def _members_table(members: Sequence[Mapping[str, Any]]) -> str:
    """Return a table with one row for each `MemberSummary`, and without the columns that would be empty."""
    columns: dict[str, list[Cell]] = {}
    columns["Member"] = [member["dataset"] for member in members]
    columns["Group"] = [printable(member.get("group", "")) for member in members]
    columns["Split"] = [member["split"] for member in members]
    for unit in ("samples", "tokens", "bytes"):
        if shares := drawn_shares(members, unit):
            columns[unit.capitalize()] = [member[unit] for member in members]
            columns[f"Share of {unit}"] = [format_percent(share) for share in shares]
    if all("repetitions" in member for member in members):
        columns["Repetitions"] = [f"{member['repetitions']:,.3f}" for member in members]
    columns["Rows exported"] = [member.get("exported") for member in members]
    columns["Notes"] = ["; ".join(member["notes"]) for member in members]
    filled_columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    return markdown_table(list(filled_columns), zip(*filled_columns.values(), strict=True))


def _energon_paragraphs(entry: str, mixtures: Mapping[str, Mixture]) -> list[str]:
    leaves = [leaf for mixture in mixtures.values() for leaf in mixture.leaves]
    has_crude = any(leaf.sample_type == CRUDE_SAMPLE_TYPE for leaf in leaves)
    has_unshuffled = any(leaf.shuffle_multiplier is None for leaf in leaves)
    has_join = any(leaf.selection is None for leaf in leaves)
    # Energon can read a member in order only one shard at a time.
    extra_arguments = ["parallel_shard_iters=1"] if has_unshuffled else []
    has_mixed_types = any(find_type_clash(mixture.leaves) for mixture in mixtures.values())
    paragraphs = [energon_example(entry, mixtures, has_crude, extra_arguments, can_batch=not has_mixed_types)]
    if has_mixed_types:
        paragraphs.append(MIXED_TYPES_NOTE)
    if has_join:
        paragraphs.append(JOIN_NOTE)
    return paragraphs


def _export_paragraphs(blend: Blend, version: str, chat_export: ChatExport | None) -> list[str]:
    paragraphs = trl_paragraphs(version, chat_export)
    splits = json.dumps(list(blend.splits))
    for extension, reader in DATASETS_READERS.items():
        if extension in blend.export.formats and not chat_export:
            code = DATASETS_EXAMPLE.format(version=version, extension=extension, splits=splits, reader=reader)
            paragraphs.append(code_block("python", code))
    if "megatron" in blend.export.formats:
        paragraphs.append(MEGATRON_NOTE)
    return paragraphs
