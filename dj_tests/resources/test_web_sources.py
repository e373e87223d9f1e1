"""Sources on web servers, which compress and serve ranges in many ways."""

import gzip
import io
import random
from functools import partial
from http.server import SimpleHTTPRequestHandler

import fsspec
import pytest

from dj_resources.errors import UserError
from dj_resources.storage import Storage
from dj_tests.assets.stages.test_media import image
from dj_tests.project import docs
from dj_tests.web_servers import Handler, lines

GZIP = {"Content-Encoding": "gzip"}


class Site(Handler):
    """Serves `server.content` at any path, in the way that the method named by `server.habit` does."""

    def answer(self):
        self.server.requests.append((self.command, self.headers["Range"]))
        getattr(self, self.server.habit)(self.server.content)

    do_GET = do_HEAD = answer

    def compresses_if_allowed(self, content):
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            return self.reply_with_range(gzip.compress(content, 1), GZIP)
        return self.reply_with_range(content)

    def always_compresses(self, content):
        half = len(content) // 2
        self.reply_with_range(gzip.compress(content[:half], 1) + gzip.compress(content[half:], 1), GZIP)

    def compresses_only_downloads(self, content):
        if self.command == "HEAD":
            return self.reply(content)
        return self.reply_with_range(gzip.compress(content, 1), GZIP)

    def forbids(self, content):
        self.reply(b"", 403)

    def gives_no_length(self, content):
        self.reply(content, has_length=False)

    def gives_a_length_of_zero(self, content):
        self.reply(b"" if self.command == "HEAD" else content)

    def ignores_ranges(self, content):
        self.reply(content)

    def understates_the_length(self, content):
        if self.command == "HEAD":
            return self.reply(content[: len(content) * 3 // 4])
        return self.reply_with_range(content)


@pytest.fixture
def site(serve, project):
    server = serve(Site)
    server.requests = []
    project.dataset({"path": f"{server.url}/a.jsonl", "piece_size": "500kB"})
    return server


def noisy_rows(count):
    noise = random.Random(0)
    return [{"text": noise.randbytes(5000).hex()} for _ in range(count)]


@pytest.mark.parametrize("row_count", [3, 160])
@pytest.mark.parametrize(
    "habit",
    [
        "compresses_if_allowed",
        "always_compresses",
        "compresses_only_downloads",
        "gives_no_length",
        "gives_a_length_of_zero",
        "ignores_ranges",
    ],
)
def test_every_row_arrives(project, site, habit, row_count):
    rows = noisy_rows(row_count)
    site.habit = habit
    site.content = lines(rows)
    project.build()
    if row_count > 3:
        whole_downloads = site.requests.count(("GET", None))
        if habit == "compresses_if_allowed":
            assert whole_downloads == 0
        elif habit in ("ignores_ranges", "compresses_only_downloads"):
            assert whole_downloads == 1
    assert project.texts() == [row["text"] for row in rows]


@pytest.mark.parametrize("row_count", [4, 160])
def test_a_file_that_is_longer_than_its_server_says_is_refused(project, site, row_count):
    site.habit = "understates_the_length"
    site.content = lines(noisy_rows(row_count))
    with pytest.raises(UserError, match=r"a.jsonl is listed with [\d,]+ bytes, but more were read"):
        project.build()


def test_a_page_of_links_is_a_folder(project, serve):
    project.write("site/a.jsonl", docs("a", 2))
    project.write("site/b.jsonl", docs("b", 2))
    server = serve(partial(SimpleHTTPRequestHandler, directory=project.folder / "site"))
    project.dataset(f"{server.url}/*.jsonl")
    project.build()
    assert project.texts() == [row["text"] for row in docs("a", 2) + docs("b", 2)]


@pytest.mark.parametrize("protocol", ["", "memory:/"])
@pytest.mark.parametrize(("listed_size", "amount"), [(4, "more"), (8192, "only 10")])
def test_any_file_system_is_held_to_the_listed_size(tmp_path, protocol, listed_size, amount):
    location = f"{protocol}{tmp_path}"
    with fsspec.open(f"{location}/a", "wb") as file:
        file.write(b"0123456789")
    folder = Storage().folder(location)
    with pytest.raises(UserError, match=f"but {amount} were read"):
        folder.read_unchanged(folder.stat("a")._replace(size=listed_size))
    with Storage().folder(location).open("a", 10) as file:
        assert (file.read(), file.seek(-3, io.SEEK_END), file.read()) == (b"0123456789", 7, b"789")
    with pytest.raises(UserError, match=f"but {amount} were read"):
        Storage().folder(location).open("a", listed_size).read(listed_size)


def test_a_file_that_has_vanished_is_named(tmp_path):
    with pytest.raises(UserError, match=f"{tmp_path}/gone was deleted or moved"):
        Storage().folder(str(tmp_path)).read_required("gone")


@pytest.mark.parametrize(("status", "message"), [(403, "access was refused"), (500, "500"), (404, "no file matches")])
def test_a_servers_refusal_is_not_reported_as_a_missing_file(project, serve, monkeypatch, status, message):
    class Refusing(Handler):
        def answer(self):
            self.reply(b"", status)

        do_GET = do_HEAD = answer

    monkeypatch.setattr("dj_resources.storage.bucket.RETRY_DELAYS", ())
    project.dataset(f"{serve(Refusing).url}/a.jsonl")
    with pytest.raises(UserError, match=message):
        project.build()


def test_images_beside_a_web_address_are_fetched_only_if_the_recipe_names_their_field(project, serve):
    project.write("site/a.png", image(5))
    project.write("site/rows.jsonl", [{"text": "Red", "image": "a.png"}])
    url = serve(partial(SimpleHTTPRequestHandler, directory=project.folder / "site")).url
    project.dataset(f"{url}/rows.jsonl")
    assert "its folder cannot be listed, so name the field in source.media" in project.warnings()[0]
    project.dataset({"path": f"{url}/rows.jsonl", "media": "image"})
    assert project.warnings() == []
    assert image(5) in project.shards()[0].read_bytes()


def test_a_links_signature_reaches_neither_the_output_nor_a_message(project, site):
    site.habit = "ignores_ranges"
    site.content = lines(docs("a", 3))
    project.dataset(f"{site.url}/a.jsonl?X-Amz-Expires=60&X-Amz-Signature=secret123")
    said = project.cli("run")
    assert len(project.texts()) == 3
    assert not [path for path in project.out.rglob("*") if path.is_file() and b"secret123" in path.read_bytes()]
    site.habit = "forbids"
    refused = project.cli("run")
    assert "X-Amz-Signature=hidden" in refused.err
    assert "secret123" not in said.out + said.err + refused.err
