"""The plain classes as Dagster resources. An asset receives the plain class."""

from typing import Any

import dagster as dg

from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models import LocalModel, ServerModel
from dj_resources.storage import Storage

__all__ = ["ComputeResource", "LocalModelResource", "ServerModelResource", "StorageResource"]


class StorageResource(dg.ConfigurableResource[Storage]):
    """Disks and buckets. Credentials come from the environment, as each cloud's client finds them.

    `project` and `gcp_credentials`, a service account's key in base64, mean what they do in dagster-gcp. In their
    place, `gcs` takes its `GCSResource`, whose client gives both.
    """

    project: str | None = None
    gcp_credentials: str | None = None
    gcs: dg.ResourceDependency[Any] = None  # type: ignore[assignment]
    options: dict[str, dict[str, Any]] = {}  # noqa: RUF012 (pydantic copies it)

    def create_resource(self, context: dg.InitResourceContext) -> Storage:
        if self.gcs is not None and (self.project or self.gcp_credentials):
            raise UserError("StorageResource has gcs, and also project or gcp_credentials. Keep one or the other.")
        return Storage(self.options, self.project, self.gcp_credentials, self.gcs and self.gcs.get_client)


class ComputeResource(dg.ConfigurableResource[Compute]):
    """Threads (all cores if unset), memory in bytes, and the device and dtype for local models."""

    workers: int | None = None
    memory: int = 2_000_000_000
    device: str = "auto"
    dtype: str = "auto"

    def create_resource(self, context: dg.InitResourceContext) -> Compute:
        return Compute(self.workers, self.memory, self.device, self.dtype)


class LocalModelResource(dg.ConfigurableResource[LocalModel]):
    """A chat model on torch, loaded when the first request is not in the cache."""

    source: str
    revision: str | None = None
    batch_size: int = 32

    def create_resource(self, context: dg.InitResourceContext) -> LocalModel:
        return LocalModel(self.source, self.revision, self.batch_size)


class ServerModelResource(dg.ConfigurableResource[ServerModel]):
    """An OpenAI-compatible server. Only the name of the key's variable is configuration."""

    url: str
    model: str
    api_key_env: str | None = None
    concurrency: int = 16
    timeout: float = 600
    retry_seconds: float = 900

    def create_resource(self, context: dg.InitResourceContext) -> ServerModel:
        return ServerModel(self.url, self.model, self.api_key_env, self.concurrency, self.timeout, self.retry_seconds)
