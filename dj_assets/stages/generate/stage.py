"""The stage of a `generate` step."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dj_assets.engine.step import Step
from dj_assets.fields.templates import template_fields
from dj_assets.media.extras import describe_missing, is_installed
from dj_assets.rows.schema import CHAT_FIELDS, PAIR_COLUMNS, RowSchema
from dj_assets.settings import RecipeError
from dj_assets.stages.base import (
    BuildContext,
    FieldUse,
    ModelReference,
    Need,
    Setting,
    Stage,
    ValidationContext,
    needs_text,
)
from dj_assets.stages.generate.config import GenerateConfig
from dj_assets.stages.generate.facts import PARENT_FIELD
from dj_assets.stages.generate.step import GenerateRowsStep, GenerateStep

OPENING_KEYWORDS = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref")
"""With one of these, an object may be meant to have more members than its `properties`."""


class GenerateStage(Stage[GenerateConfig]):
    key = "generate"
    in_steps = True
    only_in_steps = True
    setting = Setting(
        GenerateConfig | None, "Has a language model write a text, a field or a turn of a conversation for each row."
    )

    def needs(self) -> list[Need]:
        return [needs_text(self.key)]

    def gives(self, rows: RowSchema) -> RowSchema:
        config = self.config
        fields = rows.fields
        if config.into in ("text", "messages"):
            if rows.has_pairs:
                fields = fields.adding(["_passage"])
            if config.adds_turn:
                fields = fields.adding(CHAT_FIELDS)
            rows = replace(rows, columns=rows.columns - PAIR_COLUMNS)
        elif config.into not in rows.columns:
            members = _member_names(self._value_schema())
            fields = fields.adding([config.into]) if members is None else fields.adding_closed(config.into, members)
        if config.makes_children:
            fields = fields.adding([PARENT_FIELD])
        return rows.as_text().with_fields(fields)

    def _value_schema(self) -> Any:
        """Return the JSON Schema of what one row gets."""
        schema = self.config.json_schema or {"type": "string"}
        if isinstance(self.config.explode, str):
            schema = schema["properties"][self.config.explode]
        if self.config.explode and isinstance(schema, dict):
            return schema.get("items")
        return schema

    def field_uses(self) -> Iterator[FieldUse]:
        for setting, template in self.config.templates.items():
            for name in template_fields(template):
                if name != "text":
                    yield FieldUse(name, (self.key, setting))

    def annotated_fields(self) -> list[str]:
        # A step may read the field that it replaces, so a source may well have one of that name.
        into = self.config.into
        return [] if into in ("text", *CHAT_FIELDS, *self.config.fields_read) else [into]

    def model_references(self) -> list[ModelReference]:
        return [ModelReference(self.config.model, (self.key, "model"), self.config.parameters)]

    def find_mistakes(self, context: ValidationContext) -> Iterator[RecipeError]:
        if self.config.images and not is_installed("images"):
            yield RecipeError(describe_missing("images"), self.key, "images")

    def build(self, context: BuildContext) -> Step:
        step_class = GenerateRowsStep if self.config.makes_children else GenerateStep
        return step_class(context.recipe_file, context.dataset, context.rows, self.config)


def _member_names(schema: Any) -> list[str] | None:
    """Return the dotted name of everything inside a value of this schema, or None if the schema leaves that open."""
    if not isinstance(schema, dict) or any(schema.get(keyword) for keyword in OPENING_KEYWORDS):
        return None
    if "properties" not in schema:
        return None if "object" in schema.get("type", "object") and "enum" not in schema else []
    names = list(schema.get("required", ()))
    for name, member in schema["properties"].items():
        inner_names = _member_names(member)
        if inner_names is None:
            return None
        names += [name, *(f"{name}.{inner}" for inner in inner_names)]
    return names
