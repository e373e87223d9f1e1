import pytest

from dj_assets.pipeline import load_recipe

WEB = "datasets:\n  web:\n    source: data\n"
CLICKS = "datasets:\n  clicks:\n    source: {path: data, format: criteo}\n"
MISTAKES = [
    (
        WEB + "    filter:\n      - length\n      - grounde\n",
        '6: datasets.web.filter[1]: no filter is called "grounde". Did you mean "grounded"?',
    ),
    (
        WEB + "    filter:\n      - length:\n          min_char: 3\n",
        '6: datasets.web.filter[0].length.min_char: no setting is called "min_char". Did you mean "min_chars"?',
    ),
    (
        WEB + "    filter:\n      - length:\n        min_chars: 3\n",
        "5: datasets.web.filter[0]: write one name here",
    ),
    (WEB + "    filter: [length: {min_chars: many}]\n", 'min_chars: found "many". Write a whole number.'),
    (WEB + "    filter: [length: {min_chars: 9, max_chars: 2}]\n", "max_chars: 2 is below min_chars"),
    (WEB + "    filter: [grounded]\n", "4: datasets.web.filter[0]: grounded checks QA pairs"),
    (WEB + "    dedup: exakt\n", '4: datasets.web.dedup: no kind of dedup is called "exakt". Did you mean "exact"?'),
    (WEB + "    splits: {train: 0.9, val: 0.2}\n", "4: datasets.web.splits: the shares add up to 1.1"),
    (WEB + "    splits: {val: {files: a}}\n", 'add "train: rest"'),
    (WEB + "    splits: {a: rest, b: rest}\n", 'splits.b: "a" already takes the rest'),
    (
        WEB + "    qa: {model: smal}\nmodels: {small: {local: x}}\n",
        '4: datasets.web.qa.model: no model is called "smal". Did you mean "small"?',
    ),
    (WEB + "    qa: {model: m, format: xml}\n", 'no choice is called "xml". Choose from "json", "text".'),
    (WEB + "    qa: {pairs: 2}\n", '4: datasets.web.qa: "model" is missing'),
    (WEB + "    vocabulary: {modulus: 5}\n", "4: datasets.web.vocabulary: text takes one of"),
    (WEB + "  web:\n    source: other\n", "4: datasets.web: this key is given twice"),
    (WEB + "  ../up: {from: web}\n", '4: datasets.../up: "../up" will name files'),
    (WEB + "  a: {from: b}\n  b: {from: a}\n", "it is made from itself: a → b → a"),
    (
        WEB + "  a: {from: web, splits: {train: 1}}\n",
        '4: datasets.a.splits: rows keep the split that they have in "web"',
    ),
    (WEB + "blends: {web: {train: {dataset: web}}}\n", '4: blends.web: its files would be those of "web"'),
    (
        WEB + "blends:\n  mix:\n    train:\n      blend:\n        - {dataset: web, weight: 0}\n",
        '8: blends.mix.train.blend[0].weight: found "0". Write a value that is greater than 0.',
    ),
    (WEB + "blends: {mix: {val: {dataset: web}}}\n", 'no split of "web" is called "val". Choose from "train".'),
    (WEB + "output: ${NOT_SET_ANYWHERE}\n", "4: output: the variable NOT_SET_ANYWHERE is not set"),
    (WEB + "compute: {memory: 2}\n", "4: compute.memory: this is only 2 bytes. Add a unit"),
    (WEB + "models: {m: {url: 'http://x/v1'}}\n", "4: models.m: a model needs either local"),
    (WEB + "\tdedup: exact\n", "4: this is not valid YAML"),
    (WEB + "a: &a [*a]\n", "Does an anchor contain itself?"),
    (CLICKS + "    dedup: exact\n", "4: datasets.clicks.dedup: dedup works on text"),
    (CLICKS + "    vocabulary: {bpe_size: 300}\n", "vocabulary.bpe_size: this does not apply to Criteo rows"),
    (
        CLICKS + "    vocabulary: {from: ./v, keep_ids: true}\n",
        "keep_ids: this does not apply to a vocabulary that is made elsewhere",
    ),
    (CLICKS + "    vocabulary: {}\n    splits: {all: 1}\n", 'no split is called "train"'),
    (
        WEB + "    dedup: exact\n    shards: {pack: 8}\n",
        '5: datasets.web.shards.pack: this needs an array called "tokens". Add a vocabulary.',
    ),
    (
        "datasets:\n  web:\n    source: {path: data, arrays: [ids]}\n    export: megatron\n",
        '4: datasets.web.export: megatron needs integers in an array called "tokens"',
    ),
    (
        WEB + "  qa: {from: web, qa: {model: m}}\n  all: {from: [qa, web], filter: grounded}\n"
        "models: {m: {local: x}}\n",
        "5: datasets.all.filter[0]: grounded checks QA pairs",
    ),
    ("", '1: "datasets" is missing'),
    ("- a\n", "1: found a list"),
]


@pytest.mark.parametrize(("recipe", "message"), MISTAKES)
def test_a_mistake_is_reported_with_its_place_before_any_work(project, recipe, message):
    project.write("recipe.yaml", recipe)
    said = project.cli("run")
    assert said.code == 2
    assert said.err.startswith(f"{project.path}:")
    assert message in said.err
    assert [path.name for path in project.folder.iterdir()] == ["recipe.yaml"]


@pytest.mark.parametrize(
    "model", ["{url: 'http://h/v1', model: m, api_key_env: sk-SECRET}", "{url: 'http://u:SECRET@h', model: m}"]
)
def test_a_key_written_into_the_recipe_is_refused_and_not_repeated(project, model):
    project.write("recipe.yaml", WEB + f"models: {{m: {model}}}\n")
    said = project.cli("check")
    assert said.code == 2
    assert "SECRET" not in said.err


def test_variables_have_defaults_and_their_values_are_not_read_as_yaml(project, monkeypatch):
    monkeypatch.setenv("WHERE", "a: [b # ${c}")
    project.write("recipe.yaml", WEB + "output: ${WHERE}/$${kept}\npartitions: ${UNSET_COUNT:-3}\n")
    recipe = load_recipe(project.path).recipe
    assert (recipe.output, recipe.partitions) == ("a: [b # ${c}/${kept}", 3)


def test_names_that_yaml_would_convert_are_read_as_written(project):
    project.write("recipe.yaml", "datasets: {no: {source: {path: 007, text: on}, splits: {2024: 10%, train: rest}}}")
    dataset = load_recipe(project.path).recipe.datasets["no"]
    assert (dataset.source.path, dataset.source.text, dataset.splits["2024"].share) == (("007",), ("on",), 0.1)


def test_anchors_share_settings(project):
    project.write("recipe.yaml", "datasets:\n  a: &base {source: x, dedup: exact}\n  b: {<<: *base, source: y}\n")
    dataset = load_recipe(project.path).recipe.datasets["b"]
    assert (dataset.source.path, dataset.dedup.name) == (("y",), "exact")
