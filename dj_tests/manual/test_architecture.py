"""The architecture page's stage, added to a copy of the package as the page says, and then used as a user would."""

import json
import shutil

import pytest

from dj_tests.manual.pages import ROOT, blocks, inline, modules
from dj_tests.project import Project

PAGE = "docs/internals/architecture.md"
[RECIPE] = blocks(PAGE, "yaml")
SHORT = "Hello."
LONG = " ".join(f"Sentence number {number} is here." for number in range(30))


class ExtendedProject(Project):
    def command(self, name, *arguments):
        """The copy of the package is in the working directory, and so comes first on the path."""
        return self.shell("python", "-m", "dj_assets", name, "recipe.yaml", *arguments)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    project = ExtendedProject(tmp_path_factory.mktemp("extended"))
    shutil.copytree(ROOT / "dj_assets", project.folder / "dj_assets")
    for name, code in modules(PAGE).items():
        project.write(name, code)
    registry = project.folder / "dj_assets/stages/registry.py"
    with_entry = registry.read_text().replace("    VocabularyStage,\n", "    VocabularyStage,\n    TokenLimitStage,\n")
    project.write(registry, "from dj_assets.stages.token_limit.stage import TokenLimitStage\n" + with_entry)
    project.write("data/a.jsonl", [{"text": SHORT}, {"text": LONG}])
    project.write("recipe.yaml", RECIPE)
    said = project.command("run")
    assert said.code == 0, said.err
    return project


@pytest.fixture(autouse=True)
def original_recipe(extended):
    extended.write("recipe.yaml", RECIPE)


def test_the_new_stage_runs_in_dagster_and_its_rows_are_published(extended):
    [sample] = extended.samples().values()
    assert 0 < len(sample["tokens.npy"]) <= 20
    assert "| web/token_limit | 1 | 1 |" in (extended.version() / "README.md").read_text()


def test_check_finds_that_its_need_is_not_met(extended):
    extended.write("recipe.yaml", RECIPE.replace("    vocabulary: {bpe_size: 300}\n", ""))
    said = extended.command("check")
    assert said.code == 2
    assert "recipe.yaml:4: datasets.web.token_limit: this counts tokens. Add a vocabulary." in said.err


def test_status_names_its_changed_setting_and_leaves_earlier_steps_fresh(extended):
    extended.write("recipe.yaml", RECIPE.replace("max_tokens: 20", "max_tokens: 30"))
    stages = json.loads(extended.command("status", "--json").out)["datasets"]["web"]["stages"]
    assert stages["vocabulary"]["stale"] == 0
    assert stages["token_limit"]["reason"] == "token_limit.max_tokens changed from 20 to 30"


def test_show_explain_and_the_report_account_for_its_rejects(extended):
    rejected = json.loads(extended.command("show", "web", "--rejected", "--json").out)
    assert (rejected["_line"], rejected["_stage"], rejected["_reason"]) == (2, "token_limit", "too many tokens")

    explained = extended.command("explain", "data/a.jsonl:2")
    assert "token_limit" in explained.out and "too many tokens" in explained.out, explained.err

    said = extended.command("report", "--output", "report.html")
    assert said.code == 0, said.err
    assert "too many tokens" in (extended.folder / "report.html").read_text()


def test_the_table_of_folders_lists_every_folder():
    folders = {f"{path.parent.name}/" for path in (ROOT / "dj_assets").glob("*/__init__.py")}
    assert folders <= {span.content for span in inline(PAGE, "code_inline")}
