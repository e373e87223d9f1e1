"""What stages need from the outside: storage, cores and GPUs, and language models.

Each is a plain class. `dj_resources.configurable` wraps them as Dagster resources, and is the only module here that
imports Dagster.
"""

from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.storage import Storage

__all__ = ["Compute", "Storage", "UserError"]
