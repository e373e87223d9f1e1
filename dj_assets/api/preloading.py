"""Imports what has to be loaded before steps run on one thread while Dagster loads on another."""

from importlib import import_module

STEP_MODULES = ("dj_assets.engine.task", "pyarrow.compute")
"""Every step needs these. Loading them first lets the work begin at once, where it would take turns with Dagster."""
SHARED_MODULES = (
    *("asyncio", "email.mime.text", "html.parser", "importlib.resources", "logging.config", "multiprocessing.pool"),
    *("unittest.mock", "click", "filelock", "fsspec", "markupsafe", "packaging.version", "rich.traceback", "tqdm"),
)
"""Dagster imports these, and so may a library that a step uses. Python can fail to import a package that two threads
enter at once by different modules."""


def preload_modules() -> None:
    for name in (*STEP_MODULES, *SHARED_MODULES):
        import_module(name)
