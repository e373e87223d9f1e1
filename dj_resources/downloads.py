"""Downloads one file into a cache, so that no process ever sees a part of it."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

from dj_resources.errors import UserError

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15
BLOCK_BYTES = 1 << 20


class DownloadError(UserError):
    """No address gave the file. The message has each host with its cause."""


def download(urls: Sequence[str], target: Path, stop_if_cancelled: Callable[[], None]) -> None:
    """Save the file from the first of the addresses that has it."""
    failures = []
    for url in urls:
        try:
            _download_from(url, target, stop_if_cancelled)
        except (OSError, HTTPException, ValueError) as error:
            failures.append(f"{urlsplit(url).hostname or url}: {getattr(error, 'reason', error)}")
        else:
            return
    raise DownloadError("; ".join(failures))


def _download_from(url: str, target: Path, stop_if_cancelled: Callable[[], None]) -> None:
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        if response.headers.get_content_type() == "text/html":
            raise ValueError("it sent a web page")  # A proxy's or a captive portal's, which must not be cached.
        size = int(response.headers.get("Content-Length", 0))
        size_note = f" ({size / 1e6:,.0f} MB)" if size >= 1e6 else ""
        logger.warning("Downloading %s%s into %s", target.name, size_note, target.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download") as folder:
            draft = Path(folder, "part")
            with draft.open("wb") as file:
                while block := response.read(BLOCK_BYTES):
                    stop_if_cancelled()
                    file.write(block)
                if file.tell() < size:
                    raise ValueError(f"it stopped after {file.tell():,} of {size:,} bytes")
            draft.replace(target)
