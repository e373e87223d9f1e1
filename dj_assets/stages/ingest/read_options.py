"""Translates a recipe's `source` into the options of `dj_assets.io`, which knows nothing of recipes."""

from dj_assets.io.options import HtmlOptions, ReadOptions
from dj_assets.recipe import SourceConfig


def read_options_of(source: SourceConfig) -> ReadOptions:
    return ReadOptions(
        format=source.format,
        encoding=source.encoding,
        delimiter=source.delimiter,
        header=source.header,
        quotes=source.quotes,
        backslashes=source.backslashes,
        sheets=source.sheets,
        records=source.records,
        html=HtmlOptions(**source.html.model_dump()),
        id=source.id,
        text=source.text,
        arrays=source.arrays,
        media=source.media,
        keep_fields=source.keep_fields,
        named=source.named,
        text_field=source.text_field,
        media_fields=source.media_fields,
        table_columns=source.columns,
        list_columns=source.categorical_lists,
        keeps_other_fields=source.keeps_other_fields,
        requires_content=source.kind == "text",
    )
