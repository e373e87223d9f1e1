"""The stage of a `map` step."""

from collections.abc import Iterator

from dj_assets.engine.step import Step
from dj_assets.functions.config import UserFunction
from dj_assets.rows.schema import FieldNames, RowSchema
from dj_assets.settings import RecipeError
from dj_assets.stages.base import BuildContext, FieldUse, Need, Setting, Stage, ValidationContext, needs_text
from dj_assets.stages.map.config import Chunk, FieldEdit, FillTemplates, MapConfig, MapSetting
from dj_assets.stages.map.step import ChunkStep, FieldEditStep, FunctionStep


class MapStage(Stage[MapConfig]):
    key = "map"
    in_steps = True
    only_in_steps = True
    setting = Setting(
        MapSetting,
        "Changes each row, or makes several from it. A map is written `name: {settings}`; your own is named"
        " `module:name`.",
    )

    def needs(self) -> list[Need]:
        return [needs_text(self.key)]

    def gives(self, rows: RowSchema) -> RowSchema:
        fields = rows.fields
        if isinstance(self.config, FieldEdit):
            fields = fields.removing(self.config.removes).adding(self.config.writes)
        elif isinstance(self.config, UserFunction):
            fields = FieldNames(fields.known)  # It may add any, also inside those.
        return rows.as_text().with_fields(fields)

    def field_uses(self) -> list[FieldUse]:
        names = self.config.reads if isinstance(self.config, FieldEdit) else []
        return [FieldUse(name, (self.key, self.config.name)) for name in dict.fromkeys(names)]

    def find_mistakes(self, context: ValidationContext) -> Iterator[RecipeError]:
        config = self.config
        place = (self.key, config.name)
        if isinstance(config, Chunk) and context.rows.has_pairs:
            yield RecipeError("a question and its answer cannot be split. Move this step above qa.", *place)
        if not isinstance(config, FieldEdit):
            return
        for name in {*config.removes, *config.writes} & {"_key", *context.rows.columns}:
            if not isinstance(config, FillTemplates):
                advice = 'To copy it or to replace it, use template, as in template: {text: "{summary}"}'
                yield RecipeError(f'"{name}" is a part of the row itself. {advice}', *place)
            elif name == "text" and context.rows.has_pairs:
                yield RecipeError("a pair's text is made from query and response. Set those instead.", *place, name)

    def build(self, context: BuildContext) -> Step:
        arguments = (context.recipe_file, context.dataset, context.rows)
        if isinstance(self.config, FieldEdit):
            return FieldEditStep(*arguments, self.config)
        if isinstance(self.config, Chunk):
            return ChunkStep(*arguments, self.config)
        return FunctionStep(*arguments, self.config)
