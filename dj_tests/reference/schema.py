"""Pydantic's schema of the recipe, with the forms that the models spell out before they validate."""

import json
from functools import partial

from pydantic import ByteSize, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from dj_assets.filters import RULES, BatchFilter, Rule
from dj_assets.filters.on_field import OnField, can_aim
from dj_assets.filters.on_role import FilterOnRole, OnRole, Turns, can_aim_at_role
from dj_assets.io.format_table import FORMATS
from dj_assets.recipe.blend import key_by_position
from dj_assets.recipe.dataset import shards_on_or_off
from dj_assets.recipe.source import CHAT_LAYOUTS, OTHER_NAMES, _check_format
from dj_assets.stages.annotate.config import _parse_scorer, gives_signals
from dj_assets.stages.dedup.config import METHODS, DedupConfig
from dj_assets.stages.map.config import MAPS, _parse_map
from dj_assets.stages.recipe_model import RecipeWithStages
from dj_assets.stages.vocabulary.config import _none_if_false
from dj_assets.values import StringList, as_list
from dj_tests.reference.meanings import meaning, summary

SIZE = {"type": ["integer", "string"], "pattern": r"^\s*\d*\.?\d+\s*([kKmMgGtTpPeE][iI]?)?[bB]?\s*$", "minimum": 0}
IMPORT_PATH = "[.:]"
LIST_NAME = {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9_]*$"}
VARIABLE = {"type": "string", "pattern": r"\$\{\w+(:-[^}]*)?\}"}


class _Generator(GenerateJsonSchema):
    def sort(self, value, parent_key=None):
        return value

    def field_title_should_be_set(self, schema):
        return False

    def normalize_name(self, name):
        return super().normalize_name(name).replace("dj_assets__", "")

    def function_before_schema(self, schema):
        if schema["function"]["function"] is _parse_scorer:
            return self._by_name({name: rule for name, rule in RULES.items() if gives_signals(rule)}, IMPORT_PATH)
        if schema["function"]["function"] is _parse_map:
            return self._by_name(MAPS, IMPORT_PATH)
        found = super().function_before_schema(schema)
        if schema["function"]["function"] is as_list:
            return {"anyOf": [found["items"], found]}
        if schema["function"]["function"] is shards_on_or_off:
            settings = [choice for choice in found["anyOf"] if choice != {"type": "null"}]
            return {"anyOf": [*settings, {"type": "boolean"}, {"enum": ["no", "none"]}]}
        if schema["function"]["function"] is _none_if_false:
            return {"anyOf": [*found.get("anyOf", [found]), {"const": False}]}
        if schema["function"]["function"] is key_by_position:
            return {"anyOf": [{"type": "array", "items": found["additionalProperties"]}, found]}
        return found

    def function_after_schema(self, schema):
        if schema["function"]["function"] is _check_format:
            known = {"enum": [*FORMATS, *OTHER_NAMES, *CHAT_LAYOUTS]}
            return {"anyOf": [known, {"type": "string", "pattern": IMPORT_PATH}]}
        is_size = getattr(schema["function"]["function"], "__self__", None) is ByteSize
        return dict(SIZE) if is_size else super().function_after_schema(schema)

    def model_schema(self, schema):
        model = schema["cls"]
        if model is Rule:
            return {"anyOf": [*self._by_name(RULES, IMPORT_PATH)["anyOf"], LIST_NAME]}
        if model is DedupConfig:
            return self._by_name(METHODS)
        found = super().model_schema(schema) | {"title": title(model), "description": summary(model)}
        for name, field in model.model_fields.items():
            found["properties"][field.alias or name]["description"] = meaning(model, name)
        if issubclass(model, Rule) and can_aim(model):
            found["properties"]["field"] = {"type": "string", "description": meaning(OnField, "field")}
        if issubclass(model, Rule) and can_aim_at_role(model):
            found["properties"]["role"] = self._of(StringList) | {"description": meaning(OnRole, "role")}
            if issubclass(model, BatchFilter):
                found["properties"]["turns"] = self._of(Turns) | {"description": meaning(FilterOnRole, "turns")}
        if short := getattr(model, "short_form", None):
            return {"description": found.pop("description"), "anyOf": [found, self._of(short)]}
        return found

    def _of(self, annotation):
        return self.generate_inner(TypeAdapter(annotation).core_schema)

    def _by_name(self, models, own=None):
        """`name`, or `name: {settings}`."""
        settings, bare = {}, []
        for name, model in models.items():
            settings[name] = self._of(model)
            if not any(field.is_required() for field in model.model_fields.values()):
                bare.append(name)
                settings[name] = {"anyOf": [settings[name], {"type": "null"}]}
        named = {"type": "object", "properties": settings, "minProperties": 1, "maxProperties": 1}
        named["additionalProperties"] = False
        if not own:
            return {"anyOf": [{"enum": bare}, named]}
        named["patternProperties"] = {own: {"type": ["object", "null"]}}
        return {"anyOf": [{"enum": bare}, {"type": "string", "pattern": own}, named]}


def title(model):
    return f"{model.__module__}.{model.__name__}"


def strict_schema():
    return RecipeWithStages.model_json_schema(schema_generator=_Generator)


def for_yaml(schema):
    """What an editor needs, which sees `007` as a number and `${WORKERS}` as no number."""
    loose = _loosened(schema)
    loose["$defs"]["Variable"] = VARIABLE
    return {"$schema": _Generator.schema_dialect, "title": "dj-assets recipe", **loose, **_names_without_lists()}


def _names_without_lists():
    """In a recipe that has no lists of filters, a bare name has to be a built-in rule's."""
    bare = [name for name, rule in RULES.items() if not any(each.is_required() for each in rule.model_fields.values())]
    name = {"anyOf": [{"not": LIST_NAME}, {"enum": bare}]}
    rules = {"properties": {"filter": name | {"items": name}}}
    dataset = {"properties": rules["properties"] | {"steps": {"items": rules}}}
    return {"if": {"required": ["filters"]}, "else": {"properties": {"datasets": {"additionalProperties": dataset}}}}


def as_text(schema):
    """A line for each model, which keeps the file short and its diffs readable."""
    dumps = partial(json.dumps, ensure_ascii=False)
    lines = ",\n".join(f"{dumps(name)}: {dumps(each)}" for name, each in sorted(schema.pop("$defs").items()))
    return f'{dumps(schema)[:-1]}, "$defs": {{\n{lines}\n}}}}\n'


def _loosened(schema):
    if not isinstance(schema, dict):
        return schema
    schema = {key: value for key, value in schema.items() if key not in ("title", "gt", "ge", "lt", "le")}
    for key in schema.keys() & {"properties", "$defs"}:
        schema[key] = {name: _loosened(each) for name, each in schema[key].items()}
    for key in schema.keys() & {"items", "additionalProperties"}:
        schema[key] = _loosened(schema[key])
    notes = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    if "anyOf" in schema:
        forms = [form for each in map(_loosened, schema["anyOf"]) for form in each.get("anyOf", [each])]
        return notes | {"anyOf": [form for number, form in enumerate(forms) if form not in forms[:number]]}
    if schema.get("type") == "string" and not schema.keys() & {"enum", "const", "pattern"}:
        return notes | schema | {"type": ["string", "number", "boolean"]}
    if schema.get("type") in ("object", "array", "null", ["object", "null"]) or not schema or "$ref" in schema:
        return notes | schema
    return notes | {"anyOf": [schema, {"$ref": "#/$defs/Variable"}]}
