"""`dj-assets init` copies the starter project into a folder. It overwrites nothing."""

import shlex
import shutil
from pathlib import Path

from dj_assets.cli.messages import print_result
from dj_assets.cli.starter import STARTER_FOLDER
from dj_resources.errors import UserError


def init(directory: str) -> int:
    originals = sorted(path for path in STARTER_FOLDER.rglob("*") if path.is_file())
    copies = [Path(directory, original.relative_to(STARTER_FOLDER)) for original in originals]
    for copy in copies:
        if copy.exists():
            raise UserError(f"{copy} exists, so nothing was written. Choose another folder.")

    for original, copy in zip(originals, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy)
    recipe_path = str(Path(directory, "recipe.yaml"))
    print_result(f"Wrote a recipe and sample data. Next: dj-assets run {shlex.quote(recipe_path)}")
    return 0
