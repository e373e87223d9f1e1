"""Reads WebDataset tars as a stream, without extracting anything to disk.

A *member* is a file in the tar. Its path up to the first dot of its name is its *key*, and the rest, such as `jpg`, is
its *part*. A *sample* is a run of adjacent members with the same key, and becomes one record. Its JSON and text parts
become the record's fields, and its other parts become its media.
"""

import io
import json
import posixpath
import re
import tarfile
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple, Self

from dj_assets.io.decompression import decompress
from dj_assets.io.detection import COMPRESSED_ENDINGS, detect_compression
from dj_assets.io.field_names import CHAT_FIELDS
from dj_assets.io.memory_limit import RECORD_COPIES, MemoryLimitError
from dj_assets.io.options import ReadOptions
from dj_assets.io.records import Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream
from dj_assets.rows.media import MAX_MEDIA_BYTES, media_kind_of, pack_parts
from dj_assets.rows.media_content import describe_impostor
from dj_assets.settings import quoted
from dj_resources.errors import UserError

TEXT_ENDINGS = ("txt", "text", "md")
DATA_FILE_ENDINGS = ("jsonl", "csv", "tsv", "parquet", "arrow")
"""A member with one of these endings holds many records, so the tar is an ordinary archive and not a WebDataset."""
MANY_JSON_RECORDS = re.compile(rb"\s*\{[^\n]*\}\s*\n\{")
"""Matches JSON Lines, which is often what a file named `*.json.gz` holds."""
KEY_FIELD = "__key__"
"""The field under which a recipe can ask for a sample's key."""


class _BadSample(Exception):
    """A sample is rejected. The message says why."""


class _Member(NamedTuple):
    key: str
    part: str
    content: bytes
    problem: str | None
    """Why the member cannot be used, if it cannot."""


def read(stream: SourceStream) -> Iterator[Work]:
    seen_keys: set[str] = set()
    samples = groupby(_read_members(stream), lambda member: member.key)
    for sample_index, (key, members) in enumerate(samples):
        if key in seen_keys:
            raise stream.error(f'the parts of "{key}" are not next to one another. Pack it with `tar --sort=name`.')
        seen_keys.add(key)
        try:
            parts = _collect_parts(stream, members)
            fields = _pop_fields(key, parts, stream.options)
            if failure := _failed_download(key, parts):
                block = Block.of([Unreadable(sample_index, failure, key, is_error=False)])
            else:
                block = Block.of([(sample_index, fields)])
                block.media = [pack_parts(parts)]
        except _BadSample as error:
            block = Block.of([Unreadable(sample_index, str(error), key)])
        yield Work.done(block)


def _collect_parts(stream: SourceStream, members: Iterable[_Member]) -> dict[str, bytes]:
    parts: dict[str, bytes] = {}
    for member in members:
        if member.problem:
            raise _BadSample(member.problem)
        if member.part in parts:
            raise _BadSample(f'it has the part "{member.part}" twice')
        parts[member.part] = member.content
        size = sum(map(len, parts.values()))
        if size > MAX_MEDIA_BYTES:
            raise stream.error(f'"{member.key}" is over {MAX_MEDIA_BYTES >> 30} GiB. Remove it.')
        stream.context.memory_limit.claim(size, RECORD_COPIES, f'{stream.label}: "{member.key}"')
    return parts


def _failed_download(key: str, parts: dict[str, bytes]) -> str | None:
    """Return why a sample is rejected, if a part that has the name of media is something else."""
    for name, content in parts.items():
        if media_kind_of(name) and (impostor := describe_impostor(content)):
            return f'"{key}.{name}" is {impostor}, and no {media_kind_of(name)}'
    return None


def _pop_fields(key: str, parts: dict[str, bytes], options: ReadOptions) -> dict[str, Any]:
    """Remove the JSON and the texts from a sample's parts, and return them as its fields."""
    part_names = list(parts)
    try:
        metadata = json.loads(parts.pop("json", b"{}"))
        texts = {field: parts.pop(part).decode("utf-8-sig") for part, field in _text_parts(parts, options).items()}
    except UnicodeDecodeError:
        raise _BadSample("a text or JSON part is not UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise _BadSample(f"its JSON is not valid: {error}") from None

    fields = metadata if isinstance(metadata, dict) else {"json": metadata}
    for field, text in texts.items():
        if field in fields and fields[field] != text:
            fields[f"source.{field}"] = fields[field]
        fields[field] = text
    if options.requires_content and not options.text and "text" not in fields:
        if isinstance(fields.get("caption"), str):
            fields["text"] = fields.pop("caption")
        elif fields.keys().isdisjoint(CHAT_FIELDS) and not any(map(media_kind_of, parts)):
            raise _BadSample(f"it has no text, image, audio or video, only {quoted(part_names)} (see source.text)")
    if KEY_FIELD in (options.id, *(options.keep_fields or ())):
        fields[KEY_FIELD] = key
    return fields


def _text_parts(parts: dict[str, bytes], options: ReadOptions) -> dict[str, str]:
    """Map the name of each part that is to be read as text to the field that it becomes."""
    field_by_part = {name: name for name in options.text if name in parts}
    candidates = [part for part in parts if part.rpartition(".")[2] in TEXT_ENDINGS]
    if candidates and not field_by_part:
        if len(candidates) > 1 and "txt" not in candidates:
            raise _BadSample(
                f"it has the texts {quoted(candidates)}, since a key ends at a name's first dot (see source.text)"
            )
        if options.text_field == "text":
            field_by_part["txt" if "txt" in candidates else candidates[0]] = "text"
    if "txt" in parts:
        field_by_part.setdefault("txt", "txt")  # It cannot stay a part, because the published text has that name.
    return field_by_part


def _read_members(stream: SourceStream) -> Iterator[_Member]:
    try:
        with tarfile.open(fileobj=stream.content, mode="r|", tarinfo=_StrictTarInfo, ignore_zeros=True) as tar:
            while info := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # The list would grow with the archive.
                folder, name = posixpath.split(info.name.removeprefix("./"))
                if info.isdir() or name.startswith(".") or name == "_SUCCESS" or folder.startswith("__MACOSX"):
                    continue
                stem, _, part = name.partition(".")
                if _unpacked_name(part.lower()) in DATA_FILE_ENDINGS:
                    raise _not_a_webdataset(stream, name)
                if info.size > MAX_MEDIA_BYTES:
                    raise stream.error(f'"{info.name}" is over {MAX_MEDIA_BYTES >> 30} GiB. Remove it.')
                stream.context.memory_limit.claim(info.size, RECORD_COPIES, f'{stream.label}: "{info.name}"')
                problem = _problem_with(info, part)
                file = None if problem else tar.extractfile(info)
                member = _Member(posixpath.join(folder, stem), part.lower(), file.read() if file else b"", problem)
                yield _unpack(stream, member)
    except tarfile.TarError as error:
        raise stream.error(f"the archive is cut short or damaged ({error}).") from None


def _not_a_webdataset(stream: SourceStream, name: str) -> UserError:
    return stream.error(f'this is an archive of files such as "{name}", and no WebDataset. Unpack it.')


def _unpacked_name(part: str) -> str:
    """Return `txt` for `txt.gz`, and any other part's name as it is."""
    stem, ending = posixpath.splitext(part)
    return stem if ending in COMPRESSED_ENDINGS else part


def _unpack(stream: SourceStream, member: _Member) -> _Member:
    """Decompress a part that is read here or loaded as media. Any other, such as `nii.gz`, is passed on as it is."""
    part = _unpacked_name(member.part)
    compression = detect_compression(member.content)
    is_read = part in ("json", *stream.options.text) or part.rpartition(".")[2] in TEXT_ENDINGS
    if part == member.part or not compression or not (is_read or part == "cls" or media_kind_of(part)):
        return member
    name = f"{member.key}.{member.part}"
    unpacked = io.BytesIO()
    try:
        for chunk in decompress(iter([member.content]), compression, f'"{name}"', len(member.content)):
            unpacked.write(chunk)
            stream.context.memory_limit.claim(unpacked.tell(), RECORD_COPIES, f'{stream.label}: "{name}"')
    except MemoryLimitError:
        raise
    except UserError as error:
        return member._replace(problem=str(error).removesuffix("."))
    content = unpacked.getvalue()
    if part == "json" and MANY_JSON_RECORDS.match(content):
        raise _not_a_webdataset(stream, name)
    return member._replace(part=part, content=content)


def _problem_with(info: tarfile.TarInfo, part: str) -> str | None:
    if info.name.startswith("/") or ".." in info.name.split("/"):
        return f'"{info.name}" is outside the archive'
    if not info.isreg() or info.issparse():
        return f'"{info.name}" is a link or a special file'
    if not part or not part.isprintable() or "\\" in part:
        return f'"{info.name}" has no usable extension'
    return None


class _StrictTarInfo(tarfile.TarInfo):
    """Raises at a damaged or missing header, which tarfile would skip or take for the end of the archive.

    A sound archive ends with blocks of zeros, for which tarfile raises EOFHeaderError, and then with the end of the
    file, for which it raises EmptyHeaderError. Neither class is public, so they are told by name.
    """

    @classmethod
    def fromtarfile(cls, tar: Any) -> Self:
        follows_zeros = getattr(tar, "is_at_zeros", False)
        tar.is_at_zeros = False
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            tar.is_at_zeros = type(error).__name__ == "EOFHeaderError"
            is_proper_end = follows_zeros and type(error).__name__ == "EmptyHeaderError"
            if tar.is_at_zeros or is_proper_end:
                raise
            raise tarfile.ReadError(f"{error} at byte {tar.offset:,}") from None
