"""Reads the fields that a file's folders give its records, as in `lang=en/year=2024/part-0.parquet`.

Spark, Hive, pandas and DuckDB write a partitioned table in this way, and leave those columns out of the files. The
values are strings, as a CSV file's are, so `month=01` keeps its zero. `source.path_fields` finds such values in paths
of any other layout.
"""

import json
import re
from collections.abc import Mapping
from urllib.parse import unquote

import polars as pl
import pyarrow as pa

from dj_assets.columnar import arrays
from dj_assets.io.json_kernel import ABSENT
from dj_assets.io.json_scan import scan_fields
from dj_assets.io.options import ReadOptions
from dj_assets.io.records import ParsedRecords
from dj_assets.io.source_file import SourceFile
from dj_assets.rows.serialize import merge_json_objects
from dj_resources.errors import UserError

PARTITION_FOLDER = re.compile(r"(?:^|(?<=/))([^/=]+)=([^/=]*)/")
NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"

PartitionFields = Mapping[str, str | None]


def partition_fields(file_name: str) -> PartitionFields:
    if "=" not in file_name:
        return {}
    pairs = PARTITION_FOLDER.findall(file_name)
    return {unquote(name): None if value == NULL_VALUE else unquote(value) for name, value in pairs}


def path_fields(file: SourceFile, patterns: Mapping[str, str]) -> PartitionFields:
    """Return what each field's regular expression finds in a file's name, or raise if one finds nothing."""
    fields = {}
    for name, pattern in patterns.items():
        match = re.search(pattern, file.name)
        if match is None:
            cause = f'source.path_fields finds no "{name}" in "{file.name}".'
            advice = "Change its pattern, or exclude the file."
            if re.search(pattern, file.label):
                advice = (
                    "The folders that all of source.path shares are not searched, so write a * in that folder's name."
                )
            raise UserError(f"{file.label}: {cause} {advice}")
        fields[name] = match[1] if match.re.groups else match[0]
    return fields


def add_partition_fields(records: ParsedRecords, fields: PartitionFields, options: ReadOptions) -> None:
    """Give these fields to the records of one file. A value that a record has itself is left as it is."""
    for name, value in fields.items():
        if name in options.named and name in records.columns and pa.types.is_large_string(records.columns[name].type):
            records.columns[name] = records.columns[name].fill_null(pa.scalar(value, pa.large_string()))
        is_content = name in options.named and options.moves_to_text(name)
        if not options.keeps_other_fields or is_content or records.count == 0:
            continue
        member = pl.repeat(json.dumps({name: value}, ensure_ascii=False), records.count, eager=True)
        if records.other_fields is None:
            records.other_fields = arrays.to_array(member)
            continue
        objects = pl.Series(records.other_fields)
        json_lines, _ = arrays.utf8_bytes(objects + "\n")
        scanned = scan_fields(json_lines, [name], removed_count=1)
        with_member = merge_json_objects(pl.Series(scanned.other_fields), member)
        records.other_fields = arrays.to_array(with_member.zip_with(pl.Series(scanned.kinds[:, 0] == ABSENT), objects))
