"""Decides which keys and headers a model server is sent. They all come from environment variables."""

import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from dj_resources.errors import UserError

HEADER_LINE = re.compile(r"\s*([\w-]+)\s*:\s*([!-~][ -~]*?)\s*", re.ASCII)
OPENAI_HEADER_BY_VARIABLE = {"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"}
MIN_SECRET_CHARS = 8
"""A header's value that is shorter than this, such as `1` or `eu`, is no secret, and hiding it would garble errors."""


class Credentials(NamedTuple):
    headers: dict[str, str]
    """The headers to send, by their names in lower case."""
    secrets: list[str]

    def redact(self, text: str) -> str:
        """Remove the secrets from a server's words, since servers quote a wrong key in their error."""
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def read_credentials(url: str, api_key_env: str | None, headers_env: str | None) -> Credentials:
    """Return what the recipe names for this server. Only OpenAI's own API also gets what `OPENAI_*` variables hold."""
    headers = {}
    if _is_openai(url):
        for variable, name in OPENAI_HEADER_BY_VARIABLE.items():
            if os.environ.get(variable):
                headers[name] = os.environ[variable]
        lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        headers |= {match[1].lower(): match[2] for match in map(HEADER_LINE.fullmatch, lines) if match}
    if headers_env:
        headers |= _read_headers(url, headers_env)

    # The last word of a value is the token of one such as `Bearer abc`.
    last_words = [value.split()[-1] for value in headers.values() if value.strip()]
    secrets = [word for word in last_words if len(word) >= MIN_SECRET_CHARS]
    if api_key_env:
        key = _read_key(url, api_key_env)
        headers["authorization"] = f"Bearer {key}"
        secrets.append(key)
    return Credentials(headers, secrets)


def _is_openai(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return host == "api.openai.com" or host.endswith(".api.openai.com")  # The second is a region, such as `eu`.


def _read_key(url: str, variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key or not key.isascii() or not key.isprintable():
        raise UserError(f"{url}: set {variable}, the variable that api_key_env names, to the key.")
    return key


def _read_headers(url: str, variable: str) -> dict[str, str]:
    lines = [line for line in os.environ.get(variable, "").splitlines() if line.strip()]
    matches = [match for match in map(HEADER_LINE.fullmatch, lines) if match]
    if not lines or len(matches) < len(lines):
        raise UserError(f'{url}: set {variable}, the variable that headers_env names, to lines of "Name: value".')
    return {match[1].lower(): match[2] for match in matches}
