"""Pins a version, so that a training job can go on reading it after later runs have published others.

The pointer `<name>.yaml` names the published version, and each run may replace it. A pin is a copy of the pointer,
`<name>.<label>.yaml`. No run replaces it, and garbage collection keeps the version that it names.
"""

import re

from dj_assets.engine.plan import Plan
from dj_assets.settings import unknown_name_message
from dj_assets.store.pointer import pointer_path, published_version
from dj_resources.errors import UserError

VALID_LABEL = re.compile(r"[\w-]+", re.ASCII)


def pin_published_version(plan: Plan, name: str, label: str) -> str:
    """Write the pin of a dataset or blend, and return its location. Pinning the same version again is no error."""
    output = plan.store.output
    known_names = [*plan.recipe.datasets, *plan.recipe.blends]
    if name not in known_names:
        raise UserError(f"{plan.recipe_file.label}: {unknown_name_message('dataset or blend', name, known_names)}")
    if not VALID_LABEL.fullmatch(label):
        raise UserError(f'"{label}" will name a file. Use only ASCII letters, digits, - and _.')
    if not published_version(output, name):
        if not plan.recipe.is_published(name):
            raise UserError(f"{name} has shards: false, so it has no version. Pin a dataset that is made from it.")
        raise UserError(f"{name} is not published yet. First: dj-assets run {plan.recipe_file.label}")

    pin_path = pointer_path(f"{name}.{label}")
    with plan.writing():
        pointer = output.read_required(pointer_path(name))
        was_created = output.create(pin_path, pointer)
        if not was_created and output.read(pin_path) != pointer:
            raise UserError(f"{output.locate(pin_path)} pins another version. Choose another label, or delete it.")
    return output.locate(pin_path)
