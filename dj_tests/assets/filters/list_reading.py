"""Reads lists that are given as bytes, as a filter would read them from files."""

import io
from functools import partial
from types import SimpleNamespace

from dj_assets.filters.lists import Lists
from dj_assets.io.list_files import ListFile
from dj_resources.compute import Compute


def lists_of(files):
    copies = [ListFile(name, len(content), partial(io.BytesIO, content)) for name, content in files]
    return Lists(SimpleNamespace(compute=Compute(), list_files=lambda setting: copies), "file", encoding=None)


def read_records(name, content, fields=()):
    return list(lists_of([(name, content)]).records(fields))


def read_words(files, language):
    return list(lists_of(files).words(language))
