"""What pipeline steps need from their environment: storage, cores and GPUs, and language models.

Each is a plain class. `dj_resources.configurable` wraps them as Dagster resources, and is the only module here that
imports Dagster. Libraries that are slow to import, such as torch, are imported inside the functions that use them,
because every command imports this package.
"""

from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.storage import Storage

__all__ = ["Compute", "Storage", "UserError"]
