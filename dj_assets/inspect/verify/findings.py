"""Verifies the published version of each dataset and blend, and gathers what is found.

The order is: the files in the version's folder, its shards, the texts that its splits share, and loading with Energon.
A version in whose files or shards an error is found is taken no further.

A version is one published state of a dataset or blend. Energon is the data loader that trainers use, and a member is a
dataset or a join that a split draws from.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

from dj_assets.energon.prepared import read_prepared
from dj_assets.engine.plan import Plan
from dj_assets.inspect.verify.files import FileScan, scan_version_files
from dj_assets.inspect.verify.published import PublishedSplit, read_splits, read_version_json, version_address
from dj_assets.inspect.verify.shared_text import find_shared_text, scan_shards
from dj_assets.publish.version_writer import CHECKSUMS_FILE
from dj_assets.settings import RecipeError
from dj_assets.store.pointer import pointer_path, published_version
from dj_resources.errors import UserError


@dataclass
class Findings:
    """What was found about one dataset or blend. Its fields are the JSON that `dj-assets verify` prints."""

    version: str | None
    """The folder of the published version, or None if nothing is published."""
    files: int = 0
    bytes: int = 0
    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each split that Energon loaded, each member's requested and delivered share."""
    shared_text: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each split such as val or test, how many of its samples have a text that train has too, with examples."""
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_scans(self, scans: Sequence[FileScan]) -> None:
        self.files += len(scans)
        self.bytes += sum(scan.size for scan in scans)
        self.errors += [scan.error for scan in scans if scan.error]


def verify_published(plan: Plan, names: Sequence[str], workers: int) -> dict[str, Findings]:
    """Return the findings for each of these datasets and blends. A file that several of them use is read once.

    `workers` is the number of loader workers on all ranks of the training job together.
    """
    if not (find_spec("megatron") and find_spec("megatron.energon")):
        raise UserError("verify loads the output with Energon. Install dj-assets with its [energon] extra.")

    verifiers = [_Verifier(plan, name) for name in names]
    built_shards: set[str] = set()
    for verifier in verifiers:
        verifier.read_version()
        built_shards |= verifier.built_shards

    intact = [verifier for verifier in verifiers if not verifier.findings.errors]
    scans = scan_shards(plan, [verifier.splits for verifier in intact], built_shards)
    for verifier in intact:
        verifier.add_shard_scans(scans)
        if not verifier.findings.errors:
            verifier.compare_texts(scans)
            verifier.load_splits(workers)
    return {verifier.name: verifier.findings for verifier in verifiers}


class _Verifier:
    """Fills in the findings for one dataset or blend. Call its public methods in the order written here."""

    def __init__(self, plan: Plan, name: str) -> None:
        self._plan = plan
        self.name = name
        self.findings = Findings(published_version(plan.store.output, name))
        self.splits: dict[str, PublishedSplit] = {}
        self.built_shards: set[str] = set()
        """The locations of the shards that dj-assets wrote for it, or for the datasets that it blends."""

    def read_version(self) -> None:
        """Compare its files and its members' files with their checksums. If they all match, read its splits."""
        version = self.findings.version
        if version is None:
            pointer = self._plan.store.output.locate(pointer_path(self.name))
            self.findings.errors.append(f"{pointer} is not published yet. Run the recipe.")
            return
        try:
            member_versions = read_version_json(self._plan, version, CHECKSUMS_FILE).get("members", ())
            for folder in (version, *member_versions):
                self._scan_folder(folder)
            if not self.findings.errors:
                self.splits = read_splits(self._plan, version)
        except RecipeError as mistake:
            self.findings.errors.append(str(mistake))

    def _scan_folder(self, version: str) -> None:
        plan = self._plan
        self.findings.add_scans(plan.memo.get(("checked", version), partial(scan_version_files, plan, version)))
        if version.startswith("datasets/") and not self.findings.errors:
            dataset = read_prepared(version_address(plan, version), plan.resources.storage)
            self.built_shards.update((dataset.address / shard).location for shard in dataset.counts)

    def add_shard_scans(self, scans: Mapping[str, FileScan]) -> None:
        locations = set(self.built_shards)
        for split in self.splits.values():
            locations |= split.shard_locations
        self.findings.add_scans([scans[location] for location in sorted(locations)])

    def compare_texts(self, scans: Mapping[str, FileScan]) -> None:
        for shared in find_shared_text(self.splits, scans):
            examples = [example._asdict() for example in shared.examples]
            self.findings.shared_text[shared.split] = {
                "samples": shared.shared_samples,
                "examples": examples,
                "has_text": shared.has_text,
            }
            if shared.shared_samples:
                self.findings.warnings.append(shared.warning())

    def load_splits(self, workers: int) -> None:
        from dj_assets.inspect.verify.mixtures import verify_split  # It imports Energon, which takes seconds.

        for split_name, split in self.splits.items():
            report = verify_split(self._plan, self.name, split_name, split, workers)
            if report.mixture is not None:
                self.findings.splits[split_name] = report.mixture
            self.findings.errors += report.errors
            self.findings.warnings += report.warnings
