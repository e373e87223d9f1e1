import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from dj_assets.cli.main import main
from dj_assets.cli.starter import SCHEMA
from dj_tests.manual.pages import PAGES, ROOT, blocks, modules
from dj_tests.reference.__main__ import generated

VALIDATOR = Draft202012Validator(json.loads(SCHEMA.read_text(encoding="utf-8")))
FILES = sorted([*ROOT.glob("deploy/**/recipe.yaml"), *ROOT.glob("dj_assets/**/recipe.yaml")])
TESTED_ELSEWHERE = ("docs/guides/data-juicer.md", "docs/internals/architecture.md")
NATIVE_PAGES = [page for page in PAGES if page not in TESTED_ELSEWHERE]
RECIPES = {f"{page}-{n}": block for page in NATIVE_PAGES for n, block in enumerate(blocks(page, "yaml"))}
RECIPES |= {str(path.relative_to(ROOT)): path.read_text() for path in FILES}


def fits(text):
    return VALIDATOR.is_valid(json.loads(json.dumps(yaml.safe_load(text))))


def check(project, text):
    for name, code in (modules("docs/guides/extending.md") | modules("docs/guides/steps.md")).items():
        project.write(name, code)
    project.write("recipe.yaml", text)
    return project.cli("check")


def web(settings):
    return f"datasets: {{web: {{source: data, {settings}}}}}"


def mix(member):
    return f"{{datasets: {{a: {{source: {{path: a, id: id}}}}, b: {{from: a}}}}, blends: {{mix: {{train: {member}}}}}}}"


def test_the_reference_and_the_schema_are_up_to_date():
    for path, text in generated().items():
        assert (path.read_text(encoding="utf-8") == text) is True, f"Run `make reference` to renew {path.name}."
    Draft202012Validator.check_schema(VALIDATOR.schema)


def test_a_new_project_names_the_schema_that_the_command_prints(tmp_path, capsys):
    assert main(["schema"]) == 0
    printed = capsys.readouterr().out
    assert main(["init", str(tmp_path)]) == 0
    named = (tmp_path / "recipe.yaml").read_text().split("\n")[0].removeprefix("# yaml-language-server: $schema=")
    assert json.loads((tmp_path / named).read_text(encoding="utf-8")) == json.loads(printed) == VALIDATOR.schema


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_in_the_manual_is_valid_and_fits_the_schema(project, name):
    for module in (ROOT / name).parent.glob("*.py"):
        project.write(module.name, module.read_text())
    assert check(project, RECIPES[name])[::2] == (0, "")
    assert fits(RECIPES[name])


@pytest.mark.parametrize(
    "text",
    [
        "datasets: {web: {source: [a, 2024]}}",
        "datasets: {web: {source: {path: a, format: sharegpt, piece_size: 1GiB, pack_under: 0}}}",
        "{compute: {workers: auto}, schedule: '@daily', datasets: {web: {source: a}}}",
        "{partitions: '${N:-4}', compute: {memory: '${M:-2}GB', dtype: '${D:-auto}'}, datasets: {web: {source: a}}}",
        web("filter: length, dedup: '${KIND:-near}', export: parquet, checks: {blocking: shrink}"),
        web("filter: [length: , 'my_rules:unquote', my_rules.is_polite: {word: x}, field: {name: n, one_of: [1]}]"),
        web("filter: [gopher_repetition: {max_top_ngram_chars: {2: 0.5}}], shards: {index: '${I:-false}'}"),
        web("splits: {val: 2%, test: 0.1, old: {files: 2024}, train: rest}"),
        "datasets: {web: {source: {path: a, format: criteo}, vocabulary: true}}",
        "datasets: {web: {source: {path: a, format: criteo}, vocabulary: {unknown: -1}}}",
        mix("{blend: [a, {dataset: b, subset: [10, end], exclude: [7]}], budget: {samples: 1.5k}}"),
        mix("{join: {x: a, y: b}, joiner: {__module__: m, __class__: C}, shuffle_over_epochs_multiplier: null}"),
    ],
)
def test_the_schema_takes_short_forms_and_variables(project, text):
    assert check(project, text)[::2] == (0, "")
    assert fits(text)


@pytest.mark.parametrize(
    "text",
    [
        "dataset: {web: {source: a}}",
        "{partitions: eight, datasets: {web: {source: a}}}",
        "{compute: {memory: 2 gigs}, datasets: {web: {source: a}}}",
        "datasets: {web: {source: {path: a, format: parqet}}}",
        "datasets: {web: {source: {paths: a}}}",
        web("filters: [length]"),
        web("filter: [gopher_qualty]"),
        web("filter: [gopher_qualty: {}]"),
        web("filter: [length: {min_char: 1}]"),
        web("filter: [length: {min_chars: -1}]"),
        web("filter: [{length: , min_chars: 1}]"),
        web("filter: [url_blocklist]"),
        web("steps: [filter: gopher_qualty]"),
        web("steps: [select: {by: a, top: most}]"),
        web("steps: [annotate: {a: fix_unicode}]"),
        web("steps: [map: {chunks: {max_chars: 1}}]"),
        web("dedup: fuzzy"),
        web("dedup: {exact: {ngram: 5}}"),
        web("splits: {train: rets}"),
        web("export: [csv]"),
        mix("{blend: [{dataset: a, wieght: 2}, b]}"),
        mix("{dataset: a, subset: [1]}"),
    ],
)
def test_the_schema_rejects_typos_as_the_command_does(project, text):
    assert check(project, text).code == 2
    assert not fits(text)
