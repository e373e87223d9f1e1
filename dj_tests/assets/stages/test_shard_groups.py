"""`shards.group_by` keeps each value of a field in shards of its own."""

import json
import re
import resource
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dj_resources.errors import UserError
from dj_tests.assets.report.reading import report
from dj_tests.loaders import in_order, plain

LANGUAGES = ("en", "de", "en", "no", "en")
SOURCE = {"path": "data", "pack_under": 0, "id": "id"}


def rows(label, count, languages=LANGUAGES):
    return [
        {"id": f"{label}{n}", "text": f"Text {n} of {label}.", "lang": languages[n % len(languages)]}
        for n in range(count)
    ]


def group_shards(project, name="web"):
    version = project.version(name)
    listed = json.loads((version / "groups.json").read_text())["groups"]
    return {
        (group, split): [(version / path).resolve() for path in paths]
        for group, splits in listed.items()
        for split, paths in splits.items()
    }


def keys_by_group(project, name="web"):
    """The keys in each group's tars, in order, for a dataset with one split."""
    keys = {}
    for (group, _), shards in group_shards(project, name).items():
        for shard in shards:
            with tarfile.open(shard) as tar:
                keys.setdefault(group, []).extend(dict.fromkeys(part.split(".")[0] for part in tar.getnames()))
    return keys


def ids_by_language(all_rows):
    ids = {}
    for row in all_rows:
        ids.setdefault(row["lang"], []).append(row["id"])
    return ids


@pytest.fixture
def web(project):
    for name in "ab":
        project.write(f"data/{name}.jsonl", rows(name, 30))
    project.dataset(SOURCE, shards={"group_by": "lang", "max_samples": 7})
    return project


def test_each_group_keeps_its_order_and_the_whole_still_loads(web):
    web.build()
    written = rows("a", 30) + rows("b", 30)
    assert keys_by_group(web) == ids_by_language(written)
    assert sorted(sample.text for sample in in_order(web.out / "web.yaml")) == sorted(row["text"] for row in written)
    assert sorted(shard for shards in group_shards(web).values() for shard in shards) == sorted(web.shards())


def test_a_new_file_reshards_only_its_own_piece(web):
    web.build()
    before = set(web.shards())
    web.write("data/0.jsonl", rows("c", 4, ["aa", "en"]))
    assert web.computed() == {"web/ingest": 1, "web/shards": 1, "web/export": 1, "web/publish": 1}
    assert len(set(web.shards()) - before) == 2
    assert web.published() == web.published_from_nothing()


def test_any_value_names_a_group(project):
    values = {
        "1": [1, 1.0, "1"],
        "2.5": [2.5],
        "true": [True, "True"],
        "(missing)": [None, ""],
        "日本語": ["日本語"],
        "../a/b.tar": ["../a/b.tar"],
        "EN": ["EN"],
        "en": ["en"],
        "<b>|\x1b[31m\n{0..1}": ["<b>|\x1b[31m\n{0..1}"],
    }
    named = [(group, value) for group, spellings in values.items() for value in spellings]
    written = [{"id": str(n), "text": "Text.", "meta": {"grade": value}} for n, (_, value) in enumerate(named)]
    project.write("data/a.jsonl", [*written, {"id": "bare", "text": "Text."}])
    project.dataset(SOURCE, shards={"group_by": "meta.grade"})
    project.build()
    expected = {group: [str(n) for n, (name, _) in enumerate(named) if name == group] for group in values}
    expected["(missing)"].append("bare")
    assert keys_by_group(project) == expected
    assert all(re.fullmatch(r"[0-9a-f]{32}\.tar", shard.name) for shard in project.shards())
    card = (project.version() / "README.md").read_text()
    assert ("\x1b" in card, "<b>" in card, "| 日本語 | train | 1 |" in card) == (False, False, True)
    assert not report(project).at("at-web-groups").all("b")


def test_counts_are_in_the_version_the_run_the_report_and_explain(web):
    web.write("data/held.jsonl", rows("held", 3, ["en"]))
    web.dataset(SOURCE, shards={"group_by": "lang"}, splits={"val": {"files": "held.jsonl"}, "train": "rest"})
    groups = web.run()["datasets"]["web"]["groups"]
    counted = {group: {split: counts["rows"] for split, counts in splits.items()} for group, splits in groups.items()}
    assert counted == {"de": {"train": 12}, "en": {"train": 36, "val": 3}, "no": {"train": 12}}
    assert groups["de"]["train"]["bytes"] == 2 * sum(len(row["text"]) for row in rows("a", 30) if row["lang"] == "de")
    assert json.loads((web.version() / "counts.json").read_text())["groups"] == groups
    assert "| en | val | 3 | 3 |" in (web.version() / "README.md").read_text()
    assert "train 60, val 3, in 3 groups" in web.cli("run").out
    lines = report(web).at("at-web-groups").all("tr")[1:]
    assert [[cell.text for cell in line.all("td")] for line in lines][:2] == [
        ["en", "61.9%", "36", "3"],
        ["de", "19.0%", "12", "0"],
    ]
    event = json.loads(web.cli("explain", "b3", "--json").out)["stages"][-1]
    assert event["group"] == "no"
    assert Path(event["shard"]).resolve() in group_shards(web)["no", "train"]
    assert 'in the split train and the group "no"' in web.cli("explain", "b3").out


def test_a_seed_shuffles_each_group_as_it_would_the_whole(web):
    web.dataset(SOURCE, shards={"shuffle_seed": 5})
    web.build()
    shuffled = [{"id": key, **sample["json"]} for key, sample in web.samples().items()]
    web.dataset(SOURCE, shards={"shuffle_seed": 5, "group_by": "lang"})
    web.build()
    assert keys_by_group(web) == ids_by_language(shuffled)


@pytest.mark.parametrize("joining", [{"pack": 4}, {"rows_per_sample": 4}])
def test_no_sample_joins_rows_of_two_groups(project, joining):
    grades = [n % 3 + 1 for n in range(20)]
    table = pa.table({"tokens": [[grade] * 3 for grade in grades], "grade": grades})
    pq.write_table(table, project.write("data/a.parquet", b""))
    project.dataset(shards={"group_by": "grade", **joining})
    project.build()
    for (group, _), shards in group_shards(project).items():
        tokens = [token for sample in plain(shards) for token in sample["tokens.npy"].ravel() if token]
        assert tokens == [int(group)] * 3 * grades.count(int(group))


def test_media_stay_with_their_rows(project):
    written = rows("a", 6)
    for row in written:
        row["image"] = f"{row['id']}.gif"
        project.write(f"data/{row['image']}", b"GIF89a" + row["id"].encode())
    project.write("data/a.jsonl", written)
    project.dataset({"path": "data/a.jsonl", "id": "id", "media": "image"}, shards={"group_by": "lang"})
    project.build()
    assert keys_by_group(project) == ids_by_language(written)
    for shard in project.shards():
        with tarfile.open(shard) as tar:
            images = {part.name: tar.extractfile(part).read() for part in tar if part.name.endswith(".gif")}
        assert images
        assert images == {name: b"GIF89a" + name.removesuffix(".gif").encode() for name in images}


def test_a_pool_is_grouped_across_its_members(web):
    web.write("other.jsonl", [{"id": "x", "text": "No language."}, {"id": "y", "text": "Deutsch.", "lang": "de"}])
    datasets = {
        "web": {"source": SOURCE, "shards": False},
        "other": {"source": {"path": "other.jsonl", "id": "id"}, "shards": False},
        "pool": {"from": ["web", "other"], "shards": {"group_by": "lang"}},
    }
    web.recipe(datasets)
    web.build()
    keys = keys_by_group(web, "pool")
    assert (keys["(missing)"], keys["de"][0], keys["de"][-1], len(keys["de"])) == (["other-x"], "web-a1", "other-y", 13)


def test_the_shards_are_the_same_when_the_rows_do_not_fit_in_memory(project):
    written = [row | {"text": row["text"] * 60} for row in rows("a", 1500, [f"l{n * n % 17}" for n in range(17)])]
    project.write("data/a.jsonl", written)
    settings = {"shards": {"group_by": "lang"}}
    project.dataset(SOURCE, compute={"memory": "1MB", "workers": 1}, **settings)
    project.build()
    assert keys_by_group(project) == ids_by_language(written)
    project.dataset(SOURCE, **settings)
    assert project.published() == project.published_from_nothing()


def test_the_most_groups_need_few_open_files(project):
    project.write("data/a.jsonl", rows("a", 2000, range(1000)))
    project.dataset(SOURCE, shards={"group_by": "lang"})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(list(Path("/dev/fd").iterdir())) + 100, limits[1]))
    try:
        project.build()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(project.shards()) == 1000


def refusal(project, field):
    project.dataset(SOURCE, shards={"group_by": field})
    with pytest.raises(UserError, match=r"recipe.yaml:\d+: datasets.web.shards.group_by: ") as raised:
        project.build()
    assert not (project.out / "web.yaml").exists()
    return str(raised.value)


def test_a_field_that_is_unfit_is_refused_before_any_shard_is_written(project):
    project.write("data/a.jsonl", [*rows("a", 1001, range(1001)), {"id": "long", "text": "Text.", "note": "n" * 201}])
    assert '"lang" has over 1,000 values in data/a.jsonl, such as "0", "1", "2"' in refusal(project, "lang")
    assert 'the row "long" in data/a.jsonl has over 200 characters in "note"' in refusal(project, "note")
    assert re.search('no row has the field "language".*"lang"', refusal(project, "language"))
    assert not list(project.out.rglob("*.tar"))


def test_the_limit_holds_for_all_files_together(web, monkeypatch):
    monkeypatch.setattr("dj_assets.publish.dataset_step.MAX_GROUPS", 3)
    web.write("data/c.jsonl", rows("c", 1, ["fr"]))
    assert "values in all files together" in refusal(web, "lang")


def test_a_table_is_grouped_by_its_label_or_a_kept_column(project):
    project.write("data/a.csv", "y,n,city,shop\n" + "".join(f"{n % 2},{n},c{n},s{n % 3}\n" for n in range(6)))
    source = {"path": "data", "label": "y", "numeric": "n", "categorical": "city", "keep_fields": "shop"}

    def numbers_by_group(field):
        project.dataset(source, vocabulary={"log_numeric": False}, shards={"group_by": field})
        project.build()
        blocks = {group: plain(shards) for (group, _), shards in group_shards(project).items()}
        return {group: block["dense.npy"].ravel().tolist() for group, [block] in blocks.items()}

    assert numbers_by_group("y") == {"0": [0, 2, 4], "1": [1, 3, 5]}
    assert 'the group "1"' in project.cli("explain", "data/a.csv:3").out
    assert numbers_by_group("shop") == {"s0": [0, 3], "s1": [1, 4], "s2": [2, 5]}
    for field, message in {"city": "is one of the table's features", "town": 'is called "town"'}.items():
        project.dataset(source, vocabulary={}, shards={"group_by": field})
        assert message in project.cli("check").err
