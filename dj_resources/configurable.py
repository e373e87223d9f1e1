"""Dagster resources that wrap `Storage`, `Compute` and the language models.

Each holds only the settings that Dagster shows and configures. An asset receives the plain object that it creates.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import dagster as dg

from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models import LocalModel, ServerModel
from dj_resources.storage import Storage

__all__ = ["ComputeResource", "LocalModelResource", "ServerModelResource", "StorageResource"]


class StorageResource(dg.ConfigurableResource[Storage]):
    """Gives access to disks and buckets. By default, each cloud's client finds its credentials in the environment.

    For Google Cloud Storage, `project` and `gcp_credentials` mean what they do in dagster-gcp: the second is a service
    account's JSON key in base64. Alternatively, set `gcs` to dagster-gcp's `GCSResource`, whose client supplies both.
    `options` holds further arguments for fsspec, by protocol.
    """

    project: str | None = None
    gcp_credentials: str | None = None
    gcs: dg.ResourceDependency[Any] = None  # type: ignore[assignment]
    options: dict[str, dict[str, Any]] = {}  # noqa: RUF012 (pydantic copies it)

    def create_resource(self, context: dg.InitResourceContext) -> Storage:
        if self.gcs is not None and (self.project or self.gcp_credentials):
            raise UserError("StorageResource has gcs, and also project or gcp_credentials. Keep one or the other.")
        gcs_client = None if self.gcs is None else self.gcs.get_client
        return Storage(self.options, self.project, self.gcp_credentials, gcs_client)


class ComputeResource(dg.ConfigurableResource[Compute]):
    """Sets the number of threads (all cores if unset), the memory in bytes, and the device and dtype of models."""

    workers: int | None = None
    memory: int = 2_000_000_000
    device: str = "auto"
    dtype: str = "auto"

    def create_resource(self, context: dg.InitResourceContext) -> Compute:
        return Compute(self.workers, self.memory, self.device, self.dtype)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Compute]:
        compute = self.create_resource(context)
        with closing(compute.processes):
            yield compute


class LocalModelResource(dg.ConfigurableResource[LocalModel]):
    """Runs a chat model in this process. The weights are loaded only when a request has no stored reply."""

    source: str
    revision: str | None = None
    batch_size: int = 32

    def create_resource(self, context: dg.InitResourceContext) -> LocalModel:
        return LocalModel(self.source, self.revision, self.batch_size)


class ServerModelResource(dg.ConfigurableResource[ServerModel]):
    """Calls a model on an OpenAI-compatible server.

    `api_key_env` names the environment variable that holds the API key, so the key itself never reaches Dagster.
    `headers_env` names one that holds further headers.
    """

    url: str
    model: str
    api_key_env: str | None = None
    concurrency: int = 16
    timeout: float = 600
    retry_seconds: float = 900
    headers_env: str | None = None

    def create_resource(self, context: dg.InitResourceContext) -> ServerModel:
        return ServerModel(
            self.url, self.model, self.api_key_env, self.concurrency, self.timeout, self.retry_seconds, self.headers_env
        )
