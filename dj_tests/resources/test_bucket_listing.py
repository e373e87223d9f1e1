"""A glob in a bucket finds the files that it finds on a disk, and lists little else. S3's pages have 10 keys here."""

from urllib.parse import parse_qs, urlsplit

import pytest

from dj_assets.engine.listing import list_source
from dj_assets.pipeline import load_recipe
from dj_resources.storage import Storage, s3_compat

MONTHS = ("2023-12", "2024-01", "2024-01-b", "2024-02")
FILES = [
    *(f"{month}/images/{n}.jsonl" for month in MONTHS for n in range(30)),
    *(f"{month}/{name}.jsonl" for month in MONTHS for name in ("x/a", "x/é b+", "images0", "images.", "y/x/a")),
    *(f"days/{n}/x/a.jsonl" for n in range(38)),
    *(f"part-{n:02}.jsonl" for n in range(25)),
    "{a,b}-1.jsonl",
    "[x]/a.jsonl",
    "2024-02/.hidden/a.jsonl",
]
PATTERNS = [
    "2024-*/x/*.jsonl",
    "2024-*/images0*",
    "*/images/2*",
    "*/*.jsonl",
    "202?-01*/**/a.jsonl",
    "**/x/a*",
    "part-0*",
    "*.jsonl",
    "{a,b}*",
    "[x]/*",
    "2024-02",
]


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(s3_compat, "PAGE_KEYS", 10)


def listed(project, root, *patterns):
    project.dataset([f"{root}/{pattern}" for pattern in patterns])
    return list_source(load_recipe(project.path), "web", Storage())


def check_against_a_disk(project, files, url):
    files.pipe({f"bucket/data/{name}": b"{}" for name in FILES}, batch_size=4)
    for name in FILES:
        project.write(f"data/{name}", "{}")
    for pattern in PATTERNS:
        on_disk = listed(project, project.folder / "data", pattern)
        assert [file.name for file in listed(project, url, pattern)] == [file.name for file in on_disk], pattern
    folder = Storage().folder(url)
    assert sorted(folder.walk_pattern(lambda path: True, [])) == sorted(folder.walk(lambda path: True))


def test_on_gcs(project, gcs):
    check_against_a_disk(project, gcs, "gs://bucket/data")


def test_on_s3_with_few_requests_and_keys(project, bucket, proxy):
    check_against_a_disk(project, bucket, "s3://bucket/data")

    def cost(*patterns):
        proxy.exchanges.clear()
        files = listed(project, "s3://bucket/data", *patterns)
        pages = [content for _, path, content in proxy.exchanges if "list-type" in parse_qs(urlsplit(path).query)]
        return len(files), len(pages), sum(page.count(b"<Key>") for page in pages)

    assert cost("part-0*") == (10, 1, 10)
    assert cost("part-0*", "part-2*") == (15, 2, 15)
    assert cost("days/*/x/*.jsonl") == (38, 4, 38)  # Not a request for each folder.
    # Of 206 keys, 106 begin with 2024-. After one page of them, it lists the three months, and then each one's x.
    assert cost("2024-*/x/*.jsonl") == (6, 5, 16)
    # Every page is wasted here, but going through the 38 folders would cost more.
    bucket.pipe("bucket/data/days/9/y/a.jsonl", b"{}")
    assert cost("days/*/y/*") == (1, 4 + 3, 39)

    proxy.fault = lambda method, path, ranged: "deny" if "prefix=data%2Fpart" in path else None
    assert len(listed(project, "s3://bucket/data", "part-0*")) == 10
