"""Imports the libraries that only some formats need, which are installed with an extra of dj-assets."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from dj_assets.io.source_stream import SourceStream


def import_library(stream: SourceStream, module: str, extra: str, package: str | None = None) -> ModuleType:
    """Import a module, and note its version in the stream's context.

    `extra` is the extra of dj-assets that installs it. `package` is its name on PyPI, if that differs from `module`.
    """
    try:
        library = import_module(module)
    except ImportError as error:
        raise stream.error(f"reading this needs {error.name}. Install dj-assets with its [{extra}] extra.") from None
    package = package or module
    versions = stream.context.library_versions
    if package not in versions:
        versions[package] = version(package)
    return library
