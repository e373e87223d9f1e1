"""`dj-assets init` copies the starter project, or a worked example, into a folder. It overwrites nothing."""

import shlex
import shutil
from pathlib import Path

from dj_assets.cli.messages import print_result
from dj_assets.cli.starter import EXAMPLES_FOLDER, SCHEMA, STARTER_FOLDER
from dj_resources.errors import UserError


def init(directory: str | None, example: str | None = None) -> int:
    directory = directory or example
    if directory is None:
        raise UserError("Name a folder to write to: dj-assets init DIR")

    template = EXAMPLES_FOLDER / example if example else STARTER_FOLDER
    originals = {Path(directory, path.relative_to(template)): path for path in _files_in(template)}
    originals[Path(directory, SCHEMA.name)] = SCHEMA
    for copy in originals:
        if copy.exists():
            raise UserError(f"{copy} exists, so nothing was written. Choose another folder.")

    for copy, original in originals.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy)
    recipe_path = str(Path(directory, "recipe.yaml"))
    print_result(f"Wrote a recipe and sample data. Next: dj-assets run {shlex.quote(recipe_path)}")
    return 0


def _files_in(template: Path) -> list[Path]:
    """Return a project's files, without the bytecode that pip compiles from its scripts."""
    return sorted(path for path in template.rglob("*") if path.is_file() and path.suffix != ".pyc")
