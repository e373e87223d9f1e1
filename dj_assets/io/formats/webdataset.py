"""WebDataset tars. A sample is the adjacent members whose names agree up to the first dot. Nothing is extracted."""

import json
import posixpath
import tarfile
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Self

from dj_assets.io.records import NOT_UTF8, Block, Unreadable, Work
from dj_assets.io.source_stream import SourceStream
from dj_assets.rows.media import MAX_BYTES, kind_of, pack_parts
from dj_assets.settings import quoted
from dj_assets.stages.ingest.conversations import FIELDS

TEXTS = ("txt", "text", "md")
DATA_FILES = ("jsonl", "jsonl.gz", "json.gz", "csv", "tsv", "parquet", "arrow")
KEY = "__key__"


class _Unfit(Exception):
    """The message says why a sample is set aside."""


def read(opened: SourceStream) -> Iterator[Work]:
    seen: set[str] = set()
    for number, (key, members) in enumerate(groupby(_members(opened), lambda member: member[0])):
        if key in seen:
            raise opened.error(f'the parts of "{key}" are not next to one another. Pack it with `tar --sort=name`.')
        seen.add(key)
        parts: dict[str, bytes] = {}
        try:
            for _, part, content in members:
                if isinstance(content, str) or part in parts:
                    raise _Unfit(content if isinstance(content, str) else f'it has the part "{part}" twice')
                parts[part] = content
                if sum(map(len, parts.values())) > MAX_BYTES:
                    raise opened.error(f'"{key}" is over {MAX_BYTES >> 30} GiB. Remove it.')
            block = Block.of([(number, _record(opened, key, parts))])
            block.media = [pack_parts(parts)]
        except _Unfit as error:
            block = Block.of([Unreadable(number, str(error), key)])
        yield Work.done(block)


def _record(opened: SourceStream, key: str, parts: dict[str, bytes]) -> dict[str, Any]:
    """Takes the text and the JSON out of `parts`."""
    source, names = opened.source, list(parts)
    try:
        fields = json.loads(parts.pop("json", b"{}"))
        fields = fields if isinstance(fields, dict) else {"json": fields}
        texts = {name: name for name in source.text if name in parts}
        if not texts and (usual := [part for part in parts if part.rpartition(".")[2] in TEXTS]):
            if len(usual) > 1 and "txt" not in usual:
                raise _Unfit(
                    f"it has the texts {quoted(usual)}, since a key ends at a name's first dot (see source.text)"
                )
            part = "txt" if "txt" in usual else usual[0]
            texts = {part: source.text_field} if not source.text or source.text_field == "text" else {}
        if "txt" in parts:
            texts.setdefault("txt", "txt")  # Ours will have that name.
        for part, name in texts.items():
            text = parts.pop(part).decode("utf-8-sig")
            fields |= {f"source.{name}": fields[name]} if fields.get(name, text) != text else {}
            fields[name] = text
    except UnicodeDecodeError:
        raise _Unfit(f"a text or JSON part is {NOT_UTF8.partition(' (')[0]}") from None
    except (ValueError, RecursionError) as error:
        raise _Unfit(f"its JSON is not valid: {error}") from None
    if not source.text and "text" not in fields and source.kind == "text":
        if isinstance(fields.get("caption"), str):
            fields["text"] = fields.pop("caption")
        elif fields.keys().isdisjoint(FIELDS) and not any(map(kind_of, parts)):
            raise _Unfit(f"it has no text, image, audio or video, only {quoted(names)} (see source.text)")
    return fields | ({KEY: key} if KEY in (source.id, *(source.keep_fields or ())) else {})


def _members(opened: SourceStream) -> Iterator[tuple[str, str, bytes | str]]:
    """Each one's key, its part, and its content or else what is wrong with it."""
    try:
        with tarfile.open(fileobj=opened.stream, mode="r|", tarinfo=_Member, ignore_zeros=True) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                folder, name = posixpath.split(member.name.removeprefix("./"))
                if member.isdir() or name.startswith(".") or name == "_SUCCESS" or folder.startswith("__MACOSX"):
                    continue
                stem, _, part = name.partition(".")
                if part.lower() in DATA_FILES:
                    raise opened.error(f'this is an archive of files such as "{name}", and no WebDataset. Unpack it.')
                if member.size > MAX_BYTES:
                    raise opened.error(f'"{member.name}" is over {MAX_BYTES >> 30} GiB. Remove it.')
                content = tar.extractfile(member) if not (fault := _fault(member, part)) else None
                yield posixpath.join(folder, stem), part.lower(), content.read() if content else fault
    except tarfile.TarError as error:
        raise opened.error(f"the archive is cut short or damaged ({error}).") from None


def _fault(member: tarfile.TarInfo, part: str) -> str:
    if member.name.startswith("/") or ".." in member.name.split("/"):
        return f'"{member.name}" is outside the archive'
    if not member.isreg() or member.issparse():
        return f'"{member.name}" is a link or a special file'
    return "" if part and part.isprintable() and "\\" not in part else f'"{member.name}" has no usable extension'


class _Member(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tar: Any) -> Self:
        after_padding, tar.at_padding = getattr(tar, "at_padding", False), False
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            tar.at_padding = type(error).__name__ == "EOFHeaderError"
            if tar.at_padding or (after_padding and type(error).__name__ == "EmptyHeaderError"):
                raise
            raise tarfile.ReadError(f"{error} at byte {tar.offset:,}") from None
