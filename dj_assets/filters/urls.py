"""The `url_blocklist` filter, which drops rows whose URL is on a list of sites.

The list is held as the hashes of its entries, each a host with an optional path. A URL is looked up once for each of
its parent domains and parent paths: `a.example.org/x/y` also as `example.org/x` and as `example.org`, among others.

`signals` measures each row, and `checks` returns the conditions that those measurements must meet to keep the row.
`prepare` loads the list before the first row is measured.
"""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING

from dj_assets.filters.base import Supplies, signal
from dj_assets.filters.field import FieldFilter
from dj_assets.filters.lists import Lists
from dj_assets.settings import RecipeError
from dj_assets.values import Encoding, Locations, Text

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.columnar.arrays import NumpyArray
    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents
    from dj_assets.text.phrases import HashSet

COMMENT = r"(^|\s)#.*"
HOSTS_FILE_ADDRESS = r"^\s*(0\.0\.0\.0|127\.0\.0\.1)\s+"
"""What a hosts file has before each name that it blocks."""
SCHEME = r"^(?:[a-z][a-z0-9+.-]*:)?//"
HOST_AND_PATH = r"^(?:[^/?#]*@)?(?P<host>\[[^\]]*\]|[^/?#:]*)(?::[0-9]*)?(?P<path>[^#]*)"
"""Splits a URL that has no scheme into its host and its path with any query. A user's name, a port and a fragment are
left out."""


class UrlBlocklist(FieldFilter):
    """Drop rows whose URL is at a listed site or its subdomains, or below a listed path. A row with no URL is kept."""

    name = "url_blocklist"
    several_signals = ("value", "listed")
    version = 3
    files = ("file",)

    file: Locations
    """The files that list the sites, with one domain or URL to a line. They may be in the format of `/etc/hosts`."""
    field: Text = "url"
    """The field with the URL."""
    encoding: Encoding | None = None
    """Set this for text files that are not UTF-8 and have no byte order mark. An example is `windows-1252`."""
    _entry_hashes: HashSet
    _most_host_dots: int
    _most_path_slashes: int
    """No entry has more dots in its host, or slashes in its path, so longer parts of a URL need not be looked up."""

    def prepare(self, supplies: Supplies) -> None:
        import numpy as np

        from dj_assets.text.phrases import HashSetBuilder

        lists = Lists(supplies, "file", self.encoding)
        host_dots = []
        path_slashes = []
        with closing(HashSetBuilder()) as builder:
            for texts in lists.in_batches(lists.lines(), len):
                hosts, paths = _parse_entries(texts)
                if hosts.is_empty():
                    continue
                builder.add(_hash_texts(hosts + paths), labels=np.zeros(len(hosts), np.uint32))
                lists.reserve_memory(builder.memory_needed)
                host_dots.append(int(hosts.str.count_matches(r"\.").to_numpy().max()))
                path_slashes.append(int(paths.str.count_matches("/").to_numpy().max()))
            if not host_dots:
                raise RecipeError("this has no sites. Write one domain or URL to a line.", "file")
            self._entry_hashes = builder.build()
        self._most_host_dots = max(host_dots)
        self._most_path_slashes = max(path_slashes)

    def signals(self, docs: Documents) -> Signals:
        """Return each row's URL as `value`, and as `listed` the entry that it matches, or null."""
        import polars as pl

        urls = docs.field(self.field)
        hosts, paths = _split_urls(urls.fill_null(""))
        host_labels = hosts.str.split(".")
        path_prefixes = self._path_prefixes(paths)
        matched_entries = pl.repeat(None, len(urls), dtype=pl.String, eager=True)
        for dots in range(self._most_host_dots + 1):
            domains = host_labels.list.tail(dots + 1).list.join(".")
            for prefixes in path_prefixes:
                candidates = domains + prefixes
                rows, _ = self._entry_hashes.find(_hash_texts(candidates))
                matched_entries = matched_entries.scatter(rows, candidates.gather(rows))
        return {"value": urls, "listed": matched_entries}

    def _path_prefixes(self, paths: pl.Series) -> list[pl.Series]:
        """Return the paths cut after no segment, after one, and so on, and then the same without their queries."""
        segments = paths.str.split("/")
        prefixes = [segments.list.head(slashes + 1).list.join("/") for slashes in range(self._most_path_slashes + 1)]
        without_queries = [prefix.str.replace(r"\?.*", "") for prefix in prefixes[1:]]
        return prefixes + without_queries

    def checks(self) -> dict[str, pl.Expr]:
        return {"listed": signal("listed").is_null()}


def _parse_entries(texts: list[str]) -> tuple[pl.Series, pl.Series]:
    """Return the host and the path of each entry in some texts that have one to a line."""
    import polars as pl

    lines = pl.Series(texts).str.split("\n").explode()
    entries = lines.str.replace(COMMENT, "").str.replace(HOSTS_FILE_ADDRESS, "")
    entries = entries.str.strip_chars().str.strip_prefix("*").str.strip_prefix(".")
    hosts, paths = _split_urls(entries)
    has_host = hosts != ""
    return hosts.filter(has_host), paths.filter(has_host)


def _split_urls(urls: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return each URL's host, in ASCII and without `www.`, and its path with any query. Both are in lower case."""
    without_scheme = urls.str.strip_chars().str.to_lowercase().str.replace(SCHEME, "")
    parts = without_scheme.str.extract_groups(HOST_AND_PATH).struct.unnest()
    hosts = parts["host"].str.strip_chars_end(".").str.replace(r"^www\.(.+\.)", "${1}")
    paths = parts["path"].str.replace(r"^\?", "/?").str.strip_chars_end("/")
    return _hosts_in_ascii(hosts), paths


def _hosts_in_ascii(hosts: pl.Series) -> pl.Series:
    is_international = hosts.str.contains(r"[^\x00-\x7f]")
    if not is_international.any():
        return hosts
    encoded = [".".join(map(_label_in_ascii, host.split("."))) for host in hosts.filter(is_international)]
    return hosts.scatter(is_international.arg_true(), encoded)


def _label_in_ascii(label: str) -> str:
    return label if label.isascii() else f"xn--{label.encode('punycode').decode()}"


def _hash_texts(texts: pl.Series) -> NumpyArray:
    import polars_hash

    hashes = texts.to_frame("text").select(polars_hash.col("text").nchash.xxh3_64())
    return hashes.to_series().to_numpy().view("i8")
