"""What earlier runs published.

Each publication leaves a note of what it was made from. Later runs compare with the note to say what has changed.
"""

from collections.abc import Iterable
from typing import NotRequired, cast

from typing_extensions import TypedDict

from dj_assets.engine.memo import Memo
from dj_assets.engine.output_store import OutputStore
from dj_assets.recipe import Recipe
from dj_assets.store.history import History, read_history
from dj_assets.store.notes import read_note
from dj_assets.store.pointer import published_version
from dj_resources.storage import Folder


class StepIngredients(TypedDict):
    """What a step was made with, apart from its input rows."""

    code: str
    """A hash of its code version and settings."""
    settings: str
    """Its part of the recipe, as JSON text, which keeps the order of the keys."""
    inputs: dict[str, str]
    """A hash of each word list, model or function that its settings name, keyed by what messages call that input."""


class PublicationNote(TypedDict):
    """What one publication was made from. A note in the store's format 1 may lack the keys that are not required."""

    stages: dict[str, str]
    """A hash of the code version and settings of each of the dataset's own stages."""
    steps: NotRequired[dict[str, StepIngredients]]
    """The ingredients of every step that the publication depends on, by a name such as `web/filter`."""
    sources: NotRequired[dict[str, str]]
    """For each dataset with a source that the rows come from, one hash of all its files."""
    files: dict[str, str]
    """A hash of each of the dataset's own source files, by the file's name."""
    records: NotRequired[list[str]]
    """The paths of the records (the JSON files of stored results) that it depends on, which `gc` keeps."""
    recipe: NotRequired[str]
    """The absolute path of the recipe file that published it."""
    output: NotRequired[str]
    """Where the output folder was then, with its links resolved."""


def publication_note_path(name: str) -> str:
    return f".work/published/{name}.json"


def publication_marks(recipe: Recipe, output: Folder, names: Iterable[str]) -> list[str | int | None]:
    """Return a value for each name that changes when it is published, or is finished if it has no shards."""
    return [
        published_version(output, name) if recipe.is_published(name) else read_history(output, name).changes
        for name in names
    ]


class Publications:
    """Reads each note and history once, so that a run sees them as they were when it first asked."""

    def __init__(self, recipe: Recipe, store: OutputStore) -> None:
        self._recipe = recipe
        self._store = store
        self._memo = Memo()
        self._frozen_versions: dict[str, str | None] = {}

    def histories_at_start(self) -> dict[str, History]:
        """Return the versions that each dataset and blend had before this run read any input.

        Those versions cannot be newer than what this run publishes. Call this before reading a file or a model.
        """
        return self._memo.get("histories", self._read_histories)

    def assume_histories(self, histories: dict[str, History]) -> None:
        """Take `histories_at_start` from the process that began this run."""
        self._memo.set("histories", histories)

    def _read_histories(self) -> dict[str, History]:
        if self._store.read_only:
            return {}
        names = [*self._recipe.datasets, *self._recipe.blends]
        return {name: read_history(self._store.output, name) for name in names}

    def last_note(self, name: str) -> PublicationNote | None:
        """Return the note of the last publication of a dataset or blend, or None if there has been none."""
        note = self._memo.get(("note", name), lambda: read_note(self._store.output, publication_note_path(name)))
        return cast(PublicationNote | None, note)

    def published_files(self, dataset: str) -> dict[str, str]:
        """Return the hash of each source file in the dataset's last publication, by the file's name."""
        note = self.last_note(dataset)
        return note.get("files", {}) if note else {}

    def freeze(self, names: Iterable[str]) -> None:
        """Keep the present notes and versions, for a run whose publications other processes are about to make."""
        for name in names:
            self.last_note(name)
            self._frozen_versions[name] = published_version(self._store.output, name)

    def replaced_version(self, name: str) -> str | None:
        """Return the version that this run's publication of a dataset replaces."""
        if name in self._frozen_versions:
            return self._frozen_versions[name]
        return published_version(self._store.output, name)

    def copy_from(self, earlier: "Publications") -> None:
        """See the histories, and the notes of datasets with sources, as an earlier plan of the same run saw them."""
        self._memo.set("histories", earlier.histories_at_start())
        for name, dataset in self._recipe.datasets.items():
            if dataset.source:
                self._memo.set(("note", name), earlier.last_note(name))
        self._frozen_versions = earlier._frozen_versions
        for name in self._frozen_versions:
            self._memo.set(("note", name), earlier.last_note(name))
