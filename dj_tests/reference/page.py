"""docs/reference/recipe.md"""

import re
from typing import get_args

from pydantic import BaseModel, ByteSize

from dj_assets.filters import RULES, BatchFilter, Rule
from dj_assets.functions.config import UserFunction
from dj_assets.io.format_table import FORMATS
from dj_assets.recipe.blend import Blend, Member
from dj_assets.stages.annotate.config import gives_signals
from dj_assets.stages.dedup.config import METHODS, DedupConfig, KeepConfig
from dj_assets.stages.map.config import MAPS, Chunk, FieldEdit
from dj_assets.stages.recipe_model import RecipeWithStages
from dj_tests.reference.meanings import summary
from dj_tests.reference.schema import SIZE, title

OPENING = """<!-- `make reference` writes this page from the docstrings in the settings' classes. -->
# Reference

Every setting of [a recipe](../guides/recipe.md), and then the [formats](#formats), [cleaners](#cleaners),
[filters](#filters), [kinds of dedup](#kinds-of-dedup) and [maps](#maps).
Wherever a list of strings goes, one string may stand for it. Every cleaner and filter that works on the text also takes
`field`, to [work on another field](../guides/filters.md#work-on-another-field), or `role`, to
[work on some turns of a conversation](../guides/chat-filters.md#aim-a-rule-at-a-role).
"""
WORDS = {"integer": "integer", "number": "number", "boolean": "true or false", "string": "string", "object": "mapping"}
LISTED_APART = {
    Rule: "[cleaners](#cleaners) and [filters](#filters)",
    BatchFilter: "[a filter](#filters) or a function, by field",
    FieldEdit: "[a map](#maps)",
    Chunk: "",
    UserFunction: "",
    DedupConfig: "[a kind](#kinds-of-dedup)",
    KeepConfig: "`{highest: FIELD}` or `{lowest: FIELD}`",
}


def page(schema):
    titles = dict(_titled(RecipeWithStages, (), set()))
    parts = [OPENING]
    for model, words in titles.items():
        parts += _section(f"{'###' if ':' in words else '##'} {words}", model, schema, titles)
    rows = [
        (f"`{name}`", each.row, " ".join(f"`.{ending}`" for ending in each.endings.split()), each.notes)
        for name, each in FORMATS.items()
    ]
    parts += ["## Formats\n", table(("Format", "A row is", "Told by the endings", "Notes"), rows)]
    groups = {
        "Cleaners": {name: rule for name, rule in RULES.items() if not gives_signals(rule)},
        "Filters": {name: rule for name, rule in RULES.items() if gives_signals(rule)},
        "Kinds of dedup": METHODS,
        "Maps": MAPS,
    }
    for words, models in groups.items():
        parts += [f"## {words}\n"]
        parts += [part for name, model in models.items() for part in _section(f"### {name}", model, schema, titles)]
    return "\n".join(parts)


def _titled(model, path, seen):
    """Each model with the keys that first lead to it."""
    if model in seen or model in LISTED_APART:
        return
    seen.add(model)
    yield model, ": ".join(path) or "Top level"
    if model is Blend:
        yield from _titled(Member, (*path, "member"), seen)
    for name, field in model.model_fields.items():
        for inner in _models_in(field.annotation):
            yield from _titled(inner, (*path, field.alias or name), seen)


def _models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for each in get_args(annotation) for model in _models_in(each)]


def _section(heading, model, schema, titles):
    shapes = (form for each in (schema, *schema["$defs"].values()) for form in each.get("anyOf", [each]))
    properties = next(shape["properties"] for shape in shapes if shape.get("title") == title(model))
    rows = []
    for name, field in model.model_fields.items():
        key = field.alias or name
        description = properties[key]["description"].removesuffix(".")
        rows.append((f"`{key}`", _kind(field, properties[key], titles), _default(field), description))
    return [f"{heading}\n", f"{summary(model)}\n", *[table(("Key", "Takes", "Default", "Meaning"), rows)] * bool(rows)]


def _kind(field, schema, titles):
    for model in _models_in(field.annotation):
        if model in LISTED_APART:
            return LISTED_APART[model]
        link = f"[settings](#{re.sub(': | ', '-', titles[model])})"
        if "items" in schema:
            return f"list of {link}"
        return f"{link}, by name" if "dict[" in str(field.annotation) else link
    return _words(schema)


def _words(schema):
    if forms := [form for form in schema.get("anyOf", ()) if form.get("type") != "null"]:
        lists = [form for form in forms if "items" in form]
        return " or ".join(filter(None, dict.fromkeys(map(_words, lists or forms))))
    if schema.get("pattern") == SIZE["pattern"]:
        return "size"
    if schema.get("pattern"):
        return ""
    if set(FORMATS) < set(schema.get("enum", ())):
        return "[a format](#formats)"
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{choice}`" for choice in schema.get("enum") or [schema["const"]])
    if "items" in schema:
        return f"list of {re.sub('^string$', 'strings', _words(schema['items']))}"
    return "0 to 1" if schema.get("maximum") == 1 else WORDS[schema["type"]]


def _default(field):
    value = field.get_default(call_default_factory=True)
    if field.is_required():
        return "required"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, ByteSize):
        return value.human_readable(decimal=True).replace(".0", "") if value else ""
    if isinstance(value, int | float):
        return f"{value:g}"
    if not value or isinstance(value, BaseModel):
        return ""
    return "ours" if "\n" in value else f"`{value}`" if isinstance(value, str) else f"`[{', '.join(value)}]`"


def table(header, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    lines = [f"| {line} |".replace("|  |", "| |").replace("|  |", "| |") for line in lines]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"
