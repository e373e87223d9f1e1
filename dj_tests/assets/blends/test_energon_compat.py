"""What `dj_assets/energon/compat.py` relies on in Energon's private parts, and the Python files that are published."""

import hashlib
import inspect
import json
from importlib.metadata import version
from operator import attrgetter

import pytest
from megatron.energon import load_dataset
from megatron.energon.flavors import webdataset

from dj_assets.energon.compat import FIELD_MAP_LOADER, join_patch_source
from dj_tests.assets.blends.members import numbered, publish, several, theirs
from dj_tests.loaders import energon, worker_config

RELEASED_PATCH_SHA256 = "81ca6f7cfc81d42766b354f9366d248b36176e530aecdc004c161818b46c394d"

LOAD_JOIN = """
import json
from megatron.energon import TextSample, WorkerConfig, load_dataset

def join(a, b):
    return TextSample.derive_from(a, text=f"{a.text} / {b and b.text}")

def outcome(function):
    try:
        return function()
    except Exception:
        return "fails"

config = WorkerConfig(rank=0, world_size=1, num_workers=0)
[leaf] = load_dataset("out/mix.yaml").get_datasets(training=False, split_part="train", worker_config=config).datasets
samples = leaf.dataset.build()
config.worker_activate(0)
first = next(iter(samples))
print(json.dumps({
    "restored": outcome(lambda: samples.restore_sample(first.__restore_key__).text),
    "unmatched": outcome(lambda: samples.restore_sample((*first.__restore_key__[:-1], 1)).text),
    "read": outcome(lambda: samples.dataset.join_readers[1][1]),
}))
"""


def energon_changed(what):
    return (
        f"In Energon {version('megatron-energon')}, {what}. Adapt dj_assets/energon/compat.py, or keep the upper bound"
        " on megatron-energon in pyproject.toml below this version."
    )


def private_part(path):
    """Return something from the package `megatron.energon.flavors.webdataset`, by its dotted path from there."""
    try:
        return attrgetter(path)(webdataset)
    except AttributeError:
        pytest.fail(energon_changed(f"flavors.webdataset.{path} is gone"))


def unpatched(function):
    """Return Energon's own function, also if an earlier test has loaded a join and so applied the patch."""
    if "_mend_joins" not in function.__qualname__:
        return function
    [original] = inspect.getclosurevars(function).nonlocals.values()
    return original


def test_the_published_patch_is_the_released_one():
    digest = hashlib.sha256(join_patch_source().encode()).hexdigest()
    assert digest == RELEASED_PATCH_SHA256, (
        "The patch is published, so an edit needs a higher BlendPublishStep.version."
    )


@pytest.mark.parametrize(
    ("function", "first_parameters"),
    [
        ("itar_reader.JoinIndexFileITarReader._get_item_by_sample_pointer", ["self", "sample_pointer"]),
        ("itar_reader.ITarSamplePointer", ["tar_file_id"]),
        ("sample_loader.WebdatasetSampleLoaderDataset.restore_sample", ["self", "restore_key"]),
        ("field_access.field_access", ["value", "field"]),
        ("field_access.split_field_access", ["field_desc"]),
    ],
)
def test_energon_has_the_private_parts_that_published_code_uses(function, first_parameters):
    parameters = list(inspect.signature(unpatched(private_part(function))).parameters)
    assert parameters[: len(first_parameters)] == first_parameters, energon_changed(f"{function} takes {parameters}")


def test_energon_has_both_faults_and_the_patch_mends_them(project):
    datasets = numbered(project, "a", 2) | numbered(project, "b", 1)
    publish(project, datasets, {"join": ["a", {"dataset": "b", "nonmatch": "none"}], "joiner": "__main__:join"})

    def load_in_new_process():
        said = project.shell("python", "-B", "-c", LOAD_JOIN)
        assert said.code == 0, energon_changed(f"a join cannot be loaded:\n{said.err}")
        return json.loads(said.out.splitlines()[-1])

    patched = load_in_new_process()
    expected = {"restored": "a 0 / b 0", "unmatched": "a 1 / None", "read": None}
    assert patched == expected, energon_changed("the patch does not mend joins")

    [loader] = project.version("mix").glob("views/*/.nv-meta/*.py")
    loader.write_text(loader.read_text().removesuffix(join_patch_source()))
    unpatched = load_in_new_process()
    assert unpatched["restored"] == "fails", energon_changed("a joined sample can be restored without the patch")
    assert unpatched["read"] == "fails", energon_changed("`nonmatch: none` works without the patch")


def test_the_loader_for_a_field_map_reads_fields_as_energon_documents():
    loader = {}
    exec(FIELD_MAP_LOADER.format(field_map={"image": "png,jpg", "caption": "json[captions][1]"}), loader)
    sample = loader["sample_loader"]({"jpg": "photo", "json": {"captions": ["first", "second"]}})
    assert sample == {"image": "photo", "caption": "second"}, energon_changed("field_access reads other fields")
    wanted_parts = list(filter(loader["part_filter"], ["png", "jpg", "json", "txt"]))
    assert wanted_parts == ["png", "jpg", "json"], energon_changed("split_field_access names other parts")


def test_energon_has_the_private_parts_that_verify_uses(project):
    mix = publish(project, several(project, "ab", 3), {"blend": [{"dataset": "a", "exclude": ["1"]}, "b"]})
    loaded = load_dataset(mix).get_datasets(training=True, split_part="train", worker_config=worker_config())
    factory = loaded.datasets[0].dataset
    for attribute in ("sample_excludes", "sample_filter", "shuffle_over_epochs"):
        assert getattr(factory, attribute, None), energon_changed(f"a dataset's factory has no {attribute}")

    for sample in energon(mix, count=20):
        key = sample.__restore_key__
        position = key[key.index("BlendDataset") + 1] if "BlendDataset" in key else None
        assert position == "ab".index(sample.text[0]), energon_changed("a restore key does not name the blend's member")


def test_every_kind_of_published_python_file_passes_the_linter(project):
    """They are made from templates, which no linter sees."""
    project.write("clip.mp4", b"\0\0\0\x18ftypmp42")
    project.write("videos.jsonl", [{"text": "A clip", "video": "clip.mp4"}])
    theirs(project.folder / "crude", "c", __module__="megatron.energon", __class__="CrudeWebdataset")
    datasets = numbered(project, "a", 3) | numbered(project, "tokens", 3, vocabulary={"bpe_size": 257})
    datasets["videos"] = {"source": {"path": "videos.jsonl", "media": ["video"]}}
    publish(project, datasets, {"join": ["a", {"path": "crude"}, "tokens"], "joiner": "trainer:join"})

    files = sorted(project.out.glob("**/.nv-meta/*.py"))
    assert sorted(file.name for file in files) == ["fields.py", "parts.py", "sample_loader.py", "sample_loader.py"]
    said = project.shell("ruff", "check", "--isolated", "--no-cache", "--select", "F,B", *map(str, files))
    assert said.code == 0, said.out
