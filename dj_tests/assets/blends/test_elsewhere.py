"""Members that someone else prepared, and output that is somewhere else."""

import json
import shutil

import pytest
from megatron.energon import prepare_metadataset
from megatron.energon.epathlib import EPath
from megatron.energon.flavors.jsonl import CrudeJsonlDatasetFactory

from dj_assets import build_definitions
from dj_tests.assets.blends.members import (
    PAIR,
    in_the_docs,
    metadataset,
    numbered,
    numbers,
    origins,
    publish,
    refusal,
    several,
    theirs,
)
from dj_tests.loaders import CrudeEncoder, energon, in_order


def texts(path, **settings):
    return [getattr(sample, "texts", None) or sample.text for sample in in_order(path, **settings)]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_their_dataset_is_read_where_it_lies_and_is_never_written_to(project):
    folder = theirs(project.folder / "their data", "t", exclude=["part-0.tar/3"])
    (folder / ".nv-meta/few.yaml").write_text("split_parts: {train: [part-0.tar]}")
    before = files(folder)
    members = [
        {"path": "their data", "split_part": "val", "subset": [0, 2]},
        {"path": "their data", "exclude": ["part-1.tar", "4"]},
        {"path": str(folder), "split_config": "few.yaml", "subset": ["80%", "100%"]},
        "a",
    ]
    mix = publish(project, numbered(project, "a", 1), {"blend": members})
    assert numbers(in_order(mix)) == [10, 11, 0, 1, 2, 5, 6, 7, 8, 9, 8, 9, 0]
    assert project.run()["blends"]["mix"]["splits"]["train"]["samples"] == 13
    assert files(folder) == before
    assert project.cli("verify").code == 0


def test_a_recipe_can_be_a_blend_alone(project):
    members = [{"path": theirs(project.folder / name, name).name} for name in "tu"]
    project.write("recipe.yaml", json.dumps({"blends": {"mix": {"train": {"blend_epochized": members}}}}))
    assert project.run()["blends"]["mix"]["splits"]["train"]["samples"] == 40
    assert origins(energon(project.out / "mix.yaml")) == {"t": 20, "u": 20}
    for command in (["status", "--check"], ["verify"], ["gc"]):
        assert project.cli(*command).code == 0
    assert "Its members are prepared elsewhere" in project.cli("show", "mix").err


def test_a_change_to_their_dataset_makes_the_blend_stale(project):
    theirs(project.folder / "t", "t")
    mix = publish(project, numbered(project, "a", 1), {"blend": [{"path": "t"}, "a"]})
    assert project.published() == project.published_from_nothing()
    assert project.computed() == {}
    shutil.rmtree(project.folder / "t")
    theirs(project.folder / "t", "t", 30)
    assert project.computed() == {"mix/publish": 1}
    assert origins(in_order(mix)) == {"t": 30, "a": 1}
    project.delete("t/part-1.tar")
    said = project.cli("verify")
    assert said.code == 1
    assert "part-1.tar is missing" in said.err


def test_their_metadataset_gives_what_energon_gives_and_a_later_edit_spares_the_pinned_file(project):
    for name in "tuv":
        theirs(project.folder / "lab" / name, name)
    first = {"datasets": [{"path": "t", "weight": 3, "subflavor": "old"}, {"path": "u", "split_part": "val"}]}
    first["datasets"] += [{"path": "v", "subflavors": None}, {"path": "v"}]
    metadataset(project, "lab/first.yaml", "Metadataset", train=first)
    module, name = PAIR.split(":")
    join = {"join": [{"path": "u"}, {"path": "v"}], "joiner": {"__module__": module, "__class__": name}}
    members = [{"path": "first.yaml", "weight": 2, "subflavors": {"n": 1}}, join | {"subset": {"range": [2, 9]}}]
    original = metadataset(project, "lab/second.yaml", train={"blend": members})
    prepare_metadataset(EPath(original))

    def drawn(path):
        return [(type(each), each.__key__, each.__subflavors__) for each in energon(path, count=200)]

    expected = drawn(original)
    publish(project, numbered(project, "a", 1), {"path": "lab/second.yaml"}, mixed=True)
    pinned = project.version("mix") / "mix.yaml"
    metadataset(project, "lab/first.yaml", train={"path": "v"})
    assert project.computed() == {"mix/publish": 1}
    assert drawn(pinned) == expected != drawn(project.out / "mix.yaml")


def test_their_json_lines_can_be_a_member(project):
    lines = project.write("lines.jsonl", [{"n": n} for n in range(6)])
    assert "has no .idx" in refusal(project, numbered(project, "a", 1), {"path": "lines.jsonl"})
    CrudeJsonlDatasetFactory.prepare_dataset(EPath(lines))
    mix = publish(project, numbered(project, "a", 1), {"path": "lines.jsonl", "subset": ["50%", "end"]})
    assert [sample["json"]["n"] for sample in in_order(mix, task_encoder=CrudeEncoder())] == [3, 4, 5]
    assert project.cli("verify").code == 0
    before, exporting = lines.read_bytes(), numbered(project, "a", 1, export={"file": "lines.jsonl"})
    project.recipe(exporting, blends={"mix": {"train": {"path": "lines.jsonl"}}})
    assert 'the blend "mix" reads lines.jsonl, so it is not overwritten' in project.cli("run").err
    assert lines.read_bytes() == before


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ({"path": "nowhere"}, "nowhere is no Energon dataset"),
        ({"path": "nowhere.yaml"}, "train.path: there is no file"),
        ({"path": "recipe.yaml"}, "so it is not a metadataset"),
        ({"path": "t", "split_part": "vall"}, 'no split of t is called "vall". Did you mean "val"?'),
        ({"path": "t", "split_config": "other.yaml"}, ".nv-meta/other.yaml is missing"),
        ({"path": "t", "aux": {"x": "a"}}, "train.aux: Energon gives aux to a cooker, and this loads as TextSample"),
        ({"path": "out/a.yaml"}, "this recipe writes that file, so it may be out of date. Write dataset: a"),
        ({"path": "loop.yaml"}, "loop.yaml is made from itself"),
        ({"path": "typo.yaml"}, 'typo.yaml:7: no setting is called "wieght"'),
        ({"path": "named.yaml"}, "named.yaml:6: Energon knows a member by its path. Write path: a"),
        ({"path": "zero.yaml"}, "zero.yaml:7: weight: Input should be greater than 0"),
        ({"dataset": "a", "dataset_config": "short.yaml"}, "short.yaml does not say what its samples are"),
        ({"path": "t", "aux": {"x": "filesystem://./fotos"}}, "train.aux.x: there is no folder"),
        ({"path": "even.yaml", "subset": [0, 5]}, "train.subset: sample numbers are for one dataset or join"),
        ({"blend_epochized": [{"path": "even.yaml"}, "a"]}, "blend_epochized[0]: Energon cannot nest"),
        ({"blend": [{"path": "t"}, "a"], "weigh_by": "tokens"}, '"t" has no count of tokens'),
    ],
)
def test_what_is_wrong_with_their_files_is_said_at_the_line_that_names_them(project, member, message):
    theirs(project.folder / "t", "t")
    metadataset(project, "loop.yaml", train={"path": "loop.yaml"})
    metadataset(project, "typo.yaml", train={"blend": [{"path": "t", "wieght": 2}]})
    metadataset(project, "named.yaml", train={"blend": ["a"]})
    metadataset(project, "zero.yaml", train={"blend": [{"path": "t", "weight": 0}]})
    project.write("short.yaml", "sample_type: TextSample")
    metadataset(project, "even.yaml", train={"blend": [{"path": "t"}]})
    said = refusal(project, numbered(project, "a", 1), member)
    assert said.startswith(f"{project.path}:")
    assert message in said


def test_their_datasets_are_external_assets_above_the_blend(project):
    blends = {
        "mix": {"train": {"blend": [{"path": "/one/coco"}, {"path": "/two/coco"}, "a"]}},
        "more": {"train": {"blend": [{"path": "/one/coco/"}, {"path": "msc://lab/all-v2.yaml"}]}},
    }
    project.recipe(numbered(project, "a"), blends=blends)
    graph = build_definitions(project.path).resolve_asset_graph()
    external = {key.to_user_string(): graph.get(key) for key in graph.external_asset_keys}
    assert {name: sorted(key.to_user_string() for key in node.child_keys) for name, node in external.items()} == {
        "a/source": ["a/export", "a/ingest", "a/publish", "a/shards"],
        "mix/inputs": ["mix/export", "mix/publish"],
        "more/inputs": ["more/export", "more/publish"],
        "mix/source_coco": ["mix/publish", "more/publish"],
        "mix/source_coco_2": ["mix/publish"],
        "more/source_all_v2": ["more/publish"],
    }


def everything(project):
    members = [
        {"dataset": "a", "exclude": ["2"]},
        {"join": ["a", {"dataset": "b", "nonmatch": "none"}], "joiner": PAIR},
    ]
    return numbered(project, "a", 4) | numbered(project, "b", 2), members


EVERYTHING = ["a 0", "a 1", "a 3", ("a 0", "b 0"), ("a 1", "b 1"), ("a 2", None), ("a 3", None)]


def test_the_output_can_be_moved_and_a_pinned_file_outlives_later_runs(project, tmp_path_factory):
    datasets, members = everything(project)
    publish(project, datasets, {"blend": [*members, {"path": str(theirs(project.folder / "t", "t", 2))}]}, mixed=True)
    project.cli("pin", "mix", "first")
    pinned = "mix.first.yaml"
    before = [getattr(sample, "texts", None) or sample.text for sample in energon(project.out / pinned, count=50)]
    publish(project, several(project, "ab", 9, padding=" changed"), {"blend": members}, mixed=True)
    assert project.cli("gc", "--delete", "--keep", 0).code == 0
    shutil.rmtree(project.out / ".work")
    moved = project.out.rename(tmp_path_factory.mktemp("far") / "data")
    assert texts(moved / pinned) == [*EVERYTHING, "t 0", "t 1"]
    assert [getattr(sample, "texts", None) or sample.text for sample in energon(moved / pinned, count=50)] == before
    assert len(texts(moved / "mix.yaml")) == 17


READ_FROM_BUCKET = """
import sys
from dj_tests.loaders import read, training
for path in sys.argv[2:]:
    dataset = training(path, workers=2, repeat=False)
    exec(sys.argv[1])
    found = [getattr(sample, "texts", None) or sample.text for sample in read(dataset)]
    print("found", sorted(found, key=str))
"""


def test_output_in_a_bucket_and_a_copy_there_are_read_through_msc_with_two_workers(project, bucket, monkeypatch):
    provider = {"type": "s3", "options": {"base_path": "bucket", "endpoint_url": bucket.endpoint_url}}
    monkeypatch.setenv(
        "MSC_CONFIG", str(project.write("msc.json", json.dumps({"profiles": {"lab": {"storage_provider": provider}}})))
    )
    bucket.put(str(theirs(project.folder / "t", "t", 4)), "bucket/t", recursive=True)
    datasets, members = everything(project)
    members += [{"path": "s3://bucket/t", "subset": [0, 2]}, {"path": "msc://lab/t", "exclude": ["0", "2"]}]
    blends = {"mix": {"train": {"blend_epochized": members}, "val": {"dataset": "b", "split_part": "train"}}}
    blends["mix"]["mixed_types"] = True
    for output in ("out", "s3://bucket/direct"):
        project.recipe(datasets, blends=blends, output=output)
        project.build()
    bucket.put(str(project.out), "bucket/copy", recursive=True)
    hang_up = in_the_docs("Read from a bucket").split("```")[1].removeprefix("python")
    said = project.shell(
        "python", "-c", READ_FROM_BUCKET, hang_up, "msc://lab/direct/mix.yaml", "msc://lab/copy/mix.yaml"
    )
    expected = sorted([*EVERYTHING, "t 0", "t 1", "t 1", "t 3"], key=str)
    assert [line for line in said.out.splitlines() if line.startswith("found")] == [f"found {expected}"] * 2, said.err
    said = project.cli("verify")
    assert said.code == 0, said.err
    assert "2 of the 2 samples in val have a text that is in train too" in said.err
