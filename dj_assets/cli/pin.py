"""`dj-assets pin`"""

import re

from dj_assets.cli.terminal import short_path
from dj_assets.pipeline import load_recipe
from dj_assets.resources import plan_without_dagster
from dj_assets.settings import unknown_name_message
from dj_assets.store.pointer import pointer_path, published_version
from dj_resources.errors import UserError


def pin(recipe: str, name: str, label: str) -> int:
    plan = plan_without_dagster(file := load_recipe(recipe), read_only=False)
    if name not in (names := [*file.recipe.datasets, *file.recipe.blends]):
        raise UserError(f"{file.label}: {unknown_name_message('dataset or blend', name, names)}")
    if not re.fullmatch(r"[\w-]+", label, re.ASCII):
        raise UserError(f'"{label}" will name a file. Use only ASCII letters, digits, - and _.')
    if not published_version(plan.store.output, name):
        raise UserError(f"{name} is not published yet. First: dj-assets run {file.label}")
    with plan.writing():
        text, path = plan.store.output.read(pointer_path(name)) or b"", pointer_path(f"{name}.{label}")
        if not plan.store.output.create(path, text) and plan.store.output.read(path) != text:
            raise UserError(
                f"{plan.store.output.locate(path)} pins another version. Choose another label, or delete it."
            )
    print(short_path(plan.store.output.locate(path)))
    return 0
