"""YAML that is nested too deeply, or whose aliases stand for too much, is refused with its place."""

import pytest

from dj_assets.pipeline import load_recipe

WEB = "datasets:\n  web:\n    source: data\n"


def repeated(first, layout, levels):
    """Values on a line each, of which each repeats the one above ten times."""
    lines = [f"a0: &a0 {first}\n"]
    for level in range(1, levels):
        lines.append(f"a{level}: &a{level} {layout[0]}{', '.join([layout[1].format(level - 1)] * 10)}{layout[2]}\n")
    return "".join(lines)


LIST = ("[", "*a{}", "]")
MERGES = ("{", "<<: *a{}", "}")
CHAIN = "a0: &a0 x\n" + "".join(f"a{level}: &a{level} [*a{level - 1}]\n" for level in range(1, 5000))
TOO_MUCH = {
    "brackets": ("a: " + "[" * 5000 + "]" * 5000 + "\n", 1, "this is nested too deeply"),
    "dashes": ("a:\n" + "- " * 5000 + "x\n", 2, "this is nested too deeply"),
    "chain": (CHAIN, 101, "this is nested too deeply"),
    "values": (repeated("x", LIST, 12), 7, "stand for over 200,000 values"),
    "merges": (repeated("{x: 1}", MERGES, 12), 6, "stand for over 200,000 values"),
    "characters": (repeated(f'"{"x" * 10_000}"', LIST, 6), 5, "stand for over 20,000,000 characters"),
    "itself": ("a: &a {b: [*a]}\n", 1, "Does an anchor contain itself?"),
}


def assert_refused(said, place, cause):
    assert said.code == 2
    assert place in said.err and cause in said.err


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_a_recipe(project, kind):
    text, line, cause = TOO_MUCH[kind]
    project.write("recipe.yaml", text + WEB)
    assert_refused(project.cli("check"), f"recipe.yaml:{line}: a", cause)


def test_the_setting_is_named(project):
    project.write("recipe.yaml", WEB + "    filter: " + "[" * 5000 + "]" * 5000)
    assert_refused(project.cli("check"), "recipe.yaml:4: datasets.web.filter: ", "nested too deeply")


def test_a_data_juicer_recipe(project):
    text, line, cause = TOO_MUCH["characters"]
    project.write("recipe.yaml", text + "dataset_path: data\nexport_path: out.jsonl\nprocess: []\n")
    assert_refused(project.cli("convert"), f"recipe.yaml:{line}: ", cause)


def test_a_metadataset(project):
    text, line, cause = TOO_MUCH["dashes"]
    project.write("other.yaml", text)
    project.recipe({}, blends={"mix": {"train": {"path": "other.yaml"}}})
    assert_refused(project.cli("run"), f"other.yaml:{line}: ", cause)


@pytest.mark.parametrize("kind", ["dashes", "values"])
def test_a_file_of_a_dataset_that_energon_prepared(project, kind):
    text, line, cause = TOO_MUCH[kind]
    project.write("other/.nv-meta/.info.yaml", text)
    project.recipe({}, blends={"mix": {"train": {"path": "other"}}})
    assert_refused(project.cli("run"), f".info.yaml:{line}: ", cause)


def test_many_datasets_may_share_their_settings(project):
    base = "datasets:\n  d0: &base {source: x, filter: &rules [" + "length, " * 20 + "]}\n"
    project.write("recipe.yaml", base + "".join(f"  d{n}: {{<<: *base, source: y{n}}}\n" for n in range(1, 200)))
    dataset = load_recipe(project.path).recipe.datasets["d199"]
    assert (dataset.source.path, len(dataset.filter)) == (("y199",), 20)


def test_a_mistake_that_aliases_repeat_does_not_flood_the_screen(project):
    project.write("recipe.yaml", "datasets:\n  d: &d {sauce: x}\n" + "".join(f"  d{n}: *d\n" for n in range(499)))
    lines = project.cli("check").err.splitlines()
    assert len(lines) == 51 and lines[-1].endswith("there are 500 mistakes in all.")
