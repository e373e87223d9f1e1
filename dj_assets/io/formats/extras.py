"""The libraries that only some formats need."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

from dj_assets.io.source_stream import SourceStream


def library(opened: SourceStream, module: str, extra: str, package: str | None = None) -> Any:
    """Notes its version in the result, since another may extract another text."""
    try:
        found = import_module(module)
    except ImportError as error:
        raise opened.error(f"reading this needs {error.name}. Install dj-assets with its [{extra}] extra.") from None
    name = package or module
    opened.task.result.facts_as(dict[str, Any]).setdefault("libraries", {})[name] = opened.task.context.memoize(
        ("version", name), lambda: version(name)
    )
    return found
