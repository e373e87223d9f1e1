"""Measures or converts the images of a batch in worker processes, since Pillow holds the GIL for a third of the time.

This only gives an `ImageReader` its answers ahead of time. An image that is large or cannot be read is left to that
reader, which shares out the memory and reports the problem.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import polars as pl

from dj_assets.media.decoding import ImageDecoder, LargeImage, max_size_of_small_image
from dj_assets.media.files import BrokenMedia, MediaFile
from dj_assets.media.images import ImageReader
from dj_assets.media.settings import Conversion, LaterWork
from dj_resources.compute import Compute

RESULT_SCHEMA = {"measurements": pl.Binary, "converted": pl.Binary}


def measure_in_processes(reader: ImageReader, files: Iterable[MediaFile]) -> None:
    if reader.cache is None:
        return
    later_work = reader.cache.later_work()
    new_files = [file for file in files if reader.cache.get(file.digest) is None]
    for file, converted in _read_in_processes(reader, new_files, later_work, None):
        if later_work.conversion:
            reader.cache.put_converted(later_work.conversion, file.digest, converted)


def convert_in_processes(reader: ImageReader, files: Iterable[MediaFile], conversion: Conversion) -> None:
    new_files = [file for file in files if not reader.has_converted(file, conversion)]
    for file, converted in _read_in_processes(reader, new_files, LaterWork(), conversion):
        reader.converted[file.digest, conversion] = converted


def _read_in_processes(
    reader: ImageReader, files: list[MediaFile], later_work: LaterWork, conversion: Conversion | None
) -> Iterator[tuple[MediaFile, bytes]]:
    """Put any measurements in the reader's cache, and yield each file that was converted with its new content."""
    max_size = max_size_of_small_image(reader.compute)
    files = list({file.digest: file for file in files if file.name and len(file.content) <= max_size}.values())
    if not files:
        return
    contents = pl.DataFrame({"content": [bytes(file.content) for file in files]})
    arguments = (later_work, conversion, max_size)
    results = reader.compute.processes.call_on_rows(_read_images, contents, *arguments, name="Decoding images")
    for file, (measurements, converted) in zip(files, results.iter_rows(), strict=True):
        if measurements and reader.cache:
            reader.cache.put(file.digest, measurements)
        if converted:
            yield file, converted


@dataclass
class _Results:
    """Takes the place of the cache for one image."""

    wanted: LaterWork
    measurements: bytes | None = None
    converted: bytes | None = None

    def get(self, key: bytes) -> None:
        return None

    def put(self, key: bytes, value: bytes) -> None:
        self.measurements = value

    def later_work(self) -> LaterWork:
        return self.wanted

    def get_converted(self, conversion: Conversion, key: bytes) -> None:
        return None

    def put_converted(self, conversion: Conversion, key: bytes, content: bytes) -> None:
        self.converted = content


@cache
def _one_worker() -> Compute:
    return Compute(workers=1)


def _read_images(
    contents: pl.DataFrame, later_work: LaterWork, conversion: Conversion | None, max_size: int
) -> pl.DataFrame:
    """Convert each image, or without a conversion measure it."""
    decoder = ImageDecoder(_one_worker(), max_size=max_size)
    rows = []
    for content in contents["content"]:
        file = MediaFile("", "", memoryview(content))
        results = _Results(later_work)
        reader = ImageReader(_one_worker(), results, decoder)
        with suppress(BrokenMedia, LargeImage):
            if conversion:
                results.converted = reader.convert(file, conversion)
            else:
                reader.measure(file)
        rows.append((results.measurements, results.converted))
    return pl.DataFrame(rows, RESULT_SCHEMA, orient="row")
