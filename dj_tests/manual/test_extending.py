import json
import shutil

import pytest

from dj_tests.manual.pages import ROOT, blocks, inline, modules

PAGE = "docs/guides/extending.md"
BUILT_INS = "docs/internals/built-ins.md"
FILTER, FORMAT, BACKEND = blocks(PAGE, "yaml")
SAYINGS = "Look before you leap.\n%\nHASTE MAKES WASTE.\n%\nStill waters run deep."


@pytest.fixture
def extended(project):
    for name, code in modules(PAGE).items():
        project.write(name, code)
    project.write("data/mail.jsonl", [{"text": "thanks, I agree\n> a quote"}])
    return project


def test_the_filters(extended):
    texts = ["thanks, I agree\n> a quote", "please go away", "thanks; shhhh", "thanks, oui, aye"]
    extended.write("data/mail.jsonl", [{"text": text} for text in texts])
    extended.write("recipe.yaml", FILTER)
    extended.build()
    assert extended.texts(name="mail") == ["thanks, I agree\na quote"]
    reasons = [row["_reason"] for row in extended.show("--rejected", name="mail")]
    assert reasons == ["my_rules:is_polite", "my_rules:vowels", "my_rules:Commas"]


def test_the_format(extended):
    extended.write("data/sayings/old", SAYINGS)
    extended.write("recipe.yaml", FORMAT)
    extended.build()
    assert [sample["json"]["length"] for sample in extended.samples("sayings").values()] == [21, 18, 22]


def test_the_backend_is_asked_again_for_a_new_identity_and_not_for_new_code(extended):
    def answers():
        return [row["response"] for row in extended.show(name="mail_qa")]

    extended.write("recipe.yaml", BACKEND)
    assert extended.run()["datasets"]["mail_qa"]["stages"]["qa"]["usage"]["requests"] == 1
    assert answers() == ["Nobody knows."]
    extended.write("my_models.py", modules(PAGE)["my_models.py"].replace("Who wrote", "Who sent"))
    assert extended.computed() == {}
    extended.write("recipe.yaml", BACKEND.replace("Nobody knows.", "A friend."))
    extended.build()
    assert answers() == ["A friend."]


@pytest.mark.parametrize(
    ("command", "old", "new", "message"),
    [
        ("check", ":Canned", ":Caned", 'mine.backend: no function or class in my_models is called "Caned"'),
        ("check", "(LanguageModel)", "", 'mine.backend: "my_models:Canned" is not a subclass of LanguageModel'),
        ("check", "def identity", "def version", 'mine.backend: Canned has no method "identity"'),
        ("check", "{answer:", "{anser:", "mine.options: Canned(model, **options) cannot be called"),
        ("check", "model: first, ", "", 'mine: "model" is missing'),
        ("check", "model: first", "model: first, timeout: 3", "mine.timeout: this does not apply to a custom model"),
        ("status", "= model, answer", "= model", "mine.backend: creating it raised ValueError at "),
        ("status", "self.name, self", "self.label, self", "mine.backend: it has no name"),
    ],
)
def test_a_mistake_in_a_backend_is_placed(extended, command, old, new, message):
    extended.write("my_models.py", modules(PAGE)["my_models.py"].replace(old, new))
    extended.write("recipe.yaml", BACKEND.replace(old, new))
    said = extended.cli(command)
    assert said.code == 2
    assert f"recipe.yaml:2: models.{message}" in said.err


def test_a_filter_and_a_format_added_to_a_copy_of_the_package(project):
    shutil.copytree(ROOT / "dj_assets", project.folder / "dj_assets")
    for name, code in modules(BUILT_INS).items():
        project.write(name, code)
    [entry] = [span.content for span in inline(BUILT_INS, "code_inline") if "Format(" in span.content]
    table = project.folder / "dj_assets/io/format_table.py"
    table.write_text(table.read_text().replace("FORMATS = {", f"FORMATS = {{{entry},"))
    project.write("data/old.fortune", SAYINGS)
    project.dataset(filter="shouting")
    script = "import json, dj_tests.project as p; (it := p.Project('.')).build(); print(json.dumps(it.texts()))"
    said = project.shell("python", "-c", script, env={"PYTHONPATH": str(ROOT)})
    assert said.code == 0, said.err
    assert json.loads(said.out) == ["Look before you leap.", "Still waters run deep."]
    said = project.shell(
        "python", "-c", "import dj_tests.reference.__main__ as it; print(it.generated())", env={"PYTHONPATH": str(ROOT)}
    )
    assert "Their share of the characters" in said.out and "`.fortune`" in said.out, said.err


def test_the_functions_and_the_class_of_a_map_agree_with_an_annotated_score(project):
    page = "docs/guides/steps.md"
    project.write("my_maps.py", modules(page)["my_maps.py"])
    project.write("data/reviews/a.md", "A wonderful film, and I loved it.\n## No\n## " + "A dreadful mess. " * 90)
    [recipe] = [block for block in blocks(page, "yaml") if "my_maps" in block]
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    project.write(
        "recipe.yaml", recipe + f"      - annotate: {{good: {{classifier: {{model: {model}, label: POSITIVE}}}}}}"
    )
    project.build()
    assert [
        (row["section"], row["grade"], row["mood"], round(row["good"])) for row in project.show(name="reviews")
    ] == [
        (0, "short", "POSITIVE", 1),
        (1, "long", "NEGATIVE", 0),
    ]
