"""Language models: the interface that steps use, a local model on torch, and one behind an OpenAI-compatible server."""

from dj_resources.models.base import Deliver, LanguageModel, Message, Reply, Request, RequestImage, Sampling
from dj_resources.models.local import LocalModel
from dj_resources.models.server import ServerModel

__all__ = [
    "Deliver",
    "LanguageModel",
    "LocalModel",
    "Message",
    "Reply",
    "Request",
    "RequestImage",
    "Sampling",
    "ServerModel",
]
