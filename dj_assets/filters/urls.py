from __future__ import annotations

from typing import TYPE_CHECKING

from dj_assets.filters.base import Supplies, signal
from dj_assets.filters.field import FieldFilter
from dj_assets.filters.lists import decode
from dj_assets.settings import Mistake
from dj_assets.values import Locations, Text

if TYPE_CHECKING:
    import polars as pl

    from dj_assets.columnar.arrays import Array
    from dj_assets.filters.base import Signals
    from dj_assets.text.documents import Documents
    from dj_assets.text.phrases import HashSet


class UrlBlocklist(FieldFilter):
    """Drop rows whose URL is at a listed site or its subdomains, or below a listed path. A row with no URL is kept."""

    name = "url_blocklist"
    files = ("file",)

    file: Locations
    """Lists with one domain or URL to a line. Hosts files work."""
    field: Text = "url"
    """The field with the URL."""
    _listed: HashSet
    _deepest: tuple[int, int]
    """The most dots in a listed host, and slashes in a listed path."""

    def prepare(self, supplies: Supplies) -> None:
        import polars as pl

        from dj_assets.text.phrases import HashSet

        lines = pl.Series([decode(*file) for file in supplies.read("file")]).str.split("\n").explode()
        # A hosts file has an address before each name.
        bare = lines.str.replace(r"(^|\s)#.*", "").str.replace(r"^\s*(0\.0\.0\.0|127\.0\.0\.1)\s+", "")
        hosts, paths = _parts(bare.str.strip_chars().str.strip_prefix("*").str.strip_prefix("."))
        hosts, paths = hosts.filter(hosts != ""), paths.filter(hosts != "")
        if hosts.is_empty():
            raise Mistake("this has no sites. Write one domain or URL to a line.", "file")
        self._listed = HashSet(_hashes(hosts + paths))
        self._deepest = (
            int(hosts.str.count_matches(r"\.").to_numpy().max()),
            int(paths.str.count_matches("/").to_numpy().max()),
        )

    def signals(self, docs: Documents) -> Signals:
        import polars as pl

        urls = docs.field(self.field)
        hosts, paths = _parts(urls.fill_null(""))
        labels, steps = hosts.str.split("."), paths.str.split("/")
        found = pl.repeat(None, len(urls), dtype=pl.String, eager=True)
        starts = [steps.list.head(slashes + 1).list.join("/") for slashes in range(self._deepest[1] + 1)]
        starts += [start.str.replace(r"\?.*", "") for start in starts[1:]]
        for dots in range(self._deepest[0] + 1):
            site = labels.list.tail(dots + 1).list.join(".")
            for start in starts:
                rows, _ = self._listed.find(_hashes(site + start))
                found = found.scatter(rows, (site + start).gather(rows))
        return {"value": urls, "listed": found}

    def checks(self) -> dict[str, pl.Expr]:
        return {"listed": signal("listed").is_null()}


def _parts(urls: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The host, without `www.`, and the path and query, both in lower case."""
    bare = urls.str.strip_chars().str.to_lowercase().str.replace(r"^(?:[a-z][a-z0-9+.-]*:)?//", "")
    parts = bare.str.extract_groups(r"^(?:[^/?#]*@)?(\[[^\]]*\]|[^/?#:]*)(?::[0-9]*)?([^#]*)").struct.unnest()
    paths = parts["2"].str.replace(r"^\?", "/?").str.strip_chars_end("/")
    return _in_ascii(parts["1"].str.strip_chars_end(".").str.replace(r"^www\.(.+\.)", "${1}")), paths


def _in_ascii(hosts: pl.Series) -> pl.Series:
    def encode(host: str) -> str:
        return ".".join(
            part if part.isascii() else f"xn--{part.encode('punycode').decode()}" for part in host.split(".")
        )

    foreign = hosts.str.contains(r"[^\x00-\x7f]")
    return hosts.scatter(foreign.arg_true(), list(map(encode, hosts.filter(foreign)))) if foreign.any() else hosts


def _hashes(texts: pl.Series) -> Array:
    import polars_hash

    return texts.to_frame("text").select(polars_hash.col("text").nchash.xxh3_64()).to_series().to_numpy().view("i8")
