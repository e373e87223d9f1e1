"""A prompt over a row's fields, and a reply that becomes its text or a field."""

import json

import pytest

from dj_resources.errors import UserError
from dj_tests.assets.generate.conftest import GRADE, completion, first_prompt

REWRITE = {"prompt": "Rewrite: {text}"}


def test_fields_fill_the_prompt_and_braces_in_rows_and_replies_stay(generating):
    row = {"text": "Use {lang} or {{0}}", "lang": "{text}", "meta": {"year": 1858, "tags": ["a"]}}
    first = {"system": "Write {lang}.", "prompt": "{{{meta.year}}} {meta.tags} {text}", "into": "draft"}
    [made] = generating.build([row], first, {"prompt": "{draft}"})
    assert generating.server.requests[0]["messages"] == [
        {"role": "system", "content": "Write {text}."},
        {"role": "user", "content": '{1858} ["a"] Use {lang} or {{0}}'},
    ]
    assert made["text"] == 'Re: Re: {1858} ["a"] Use {lang} or {{0}}'
    assert (made["_key"], made["meta"], "_parent" in made) == ("r0", row["meta"], False)
    assert generating.project.samples()["r0"]["json"]["draft"] == made["text"].removeprefix("Re: ")


def test_a_row_without_the_field_is_set_aside_unasked(generating):
    rows = [{"text": "a", "title": "A"}, "b", {"text": "c", "title": None}]
    assert [row["text"] for row in generating.build(rows, {"prompt": "{title}"})] == ["Re: A"]
    rejects = generating.project.show("--rejected")
    assert [(row["_line"], row["_reason"]) for row in rejects] == [(2, 'no field "title"'), (3, 'no field "title"')]
    assert len(generating.server.requests) == 1


def test_a_field_that_no_row_has_stops_the_run_before_any_request(generating):
    with pytest.raises(UserError, match=r'no row has the field "titel".*Did you mean "title"'):
        generating.build([{"text": "a", "title": "A"}], {"prompt": "{titel}"})
    assert generating.server.requests == []


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"into": "x"}], "give a prompt"),
        ([{"prompt": "Write a story."}], "would see nothing of the row"),
        ([{"prompt": {"text": None}}], "Put it in quotes"),
        ([{"prompt": 'As {"a": 1}: {text}'}], "a brace itself as {{"),
        ([REWRITE | {"model": "other"}], 'no model is called "other"'),
        ([REWRITE | {"into": "_key"}], "names that start with _"),
        ([REWRITE | {"samples": 2, "temperature": 0}], "would be the same"),
        ([REWRITE | {"replace_answer": True}], "Add into: messages"),
        ([REWRITE | {"schema": GRADE, "explode": True}], "no list here"),
        ([REWRITE | {"schema": GRADE, "explode": "grades"}], 'Did you mean "grade"'),
        ([{"prompt": "{x}"}, REWRITE | {"into": "x"}], "made by a later step"),
        ([REWRITE | {"schema": GRADE, "into": "v"}, {"prompt": "{v.grde}"}], 'Did you mean "v.grade"'),
    ],
)
def test_check_names_the_mistake(generating, steps, message):
    generating.recipe(*steps)
    said = generating.project.cli("check")
    assert said.code != 0
    assert message in " ".join(said.err.split())


def test_unusable_replies_are_set_aside_with_their_text(generating):
    replies = {
        "thinks": "<think>Hm.</think>\n\nDone.",
        "template thinks": "Hm.</think>Done.",
        "about </think>": "It ends with </think> there.",
        "code": "```py\nx = 1\n```",
        "cut": completion("Half a", "length"),
        "cut thought": completion("<think>Hm", "length"),
        "refused": completion(None, refusal="I will not."),
        "long": (400, "This model's maximum context length is 8 tokens"),
        "empty": "",
    }
    generating.reply(lambda request: replies.get(first_prompt(request), "OK"))
    rows = generating.build(list(replies), {"prompt": "{text}"})
    assert [row["text"] for row in rows] == ["Done.", "Done.", replies["about </think>"], replies["code"]]
    assert generating.rejects() == {
        "r4": ("the reply was cut off", "Half a"),
        "r5": ("the reply was cut off", "<think>Hm"),
        "r6": ("the model or its server refused it", "I will not."),
        "r7": ("the request overflows the model's context", ""),
        "r8": ("the reply is empty", ""),
    }
    assert any("2 replies to generate were cut off" in warning for warning in generating.project.warnings())
    assert generating.build(list(replies), {"prompt": "{text}", "keep_cut_off": True})[-1]["text"] == "Half a"


def test_a_long_field_in_the_system_message_costs_only_its_row(generating):
    generating.reply(lambda request: (400, "context length exceeded") if len(str(request["messages"])) > 500 else "Yes")
    rows = generating.build(["short", "long " * 200], {"system": "{text}", "prompt": "Is it good?", "into": "good"})
    assert [row["good"] for row in rows] == ["Yes"]
    assert list(generating.rejects()) == ["r1"]


def test_changing_a_later_step_asks_nothing_again_even_after_gc(generating):
    project = generating.project
    generating.build(["a", "bb"], REWRITE, {"filter": [{"length": {"min_chars": 1}}]})
    generating.recipe(REWRITE | {"min_yield": 0}, {"filter": [{"length": {"min_chars": 15}}]})
    assert "web/generate" not in project.computed()
    generating.build(["a", "bb"], REWRITE | {"into": "other"})
    assert project.cli("gc", "--delete", "--keep", 1).code == 0
    assert [row["text"] for row in generating.build(["a", "bb"], REWRITE)] == ["Re: Rewrite: a", "Re: Rewrite: bb"]
    assert len(generating.server.requests) == 2


def test_status_estimates_both_steps_and_a_budget_stops_the_run(generating):
    project = generating.project
    project.write("data/a.jsonl", [{"id": number, "text": f"Row {number}."} for number in range(5)])
    steps = [REWRITE | {"samples": 3, "into": "draft", "max_tokens": 10}, {"prompt": "{draft}", "max_tokens": 20}]
    generating.recipe(*steps, model={"budget": {"requests": 14}})
    status = json.loads(project.cli("status", "--json").out)["datasets"]["web"]["stages"]
    estimates = [status[name]["estimate"] for name in ("generate", "generate_2")]
    assert [(each["requests"], each["completion_tokens"]) for each in estimates] == [(15, 150), (15, 300)]
    with pytest.raises(UserError, match="about 15 requests"):
        project.build()
    assert generating.server.requests == []


def test_a_low_yield_stops_the_run_and_a_rerun_asks_for_no_more(generating):
    generating.reply(lambda request: "I would rather not.")
    step = REWRITE | {"schema": GRADE, "retries": 1}
    for _ in range(2):
        with pytest.raises(UserError, match=r"only 0 of the first 20(?s:.*)not JSON: 'I would rather not"):
            generating.build([f"Row {number}" for number in range(200)], step, model={"concurrency": 1})
        assert len(generating.server.requests) == 40


def test_the_commands_follow_generated_rows(generating):
    project = generating.project
    generating.reply(lambda request: "no" if first_prompt(request).endswith("b") else '{"grade": 4}')
    project.write("data/a.jsonl", [{"id": name, "text": name} for name in "abc"])
    generating.recipe(REWRITE | {"samples": 2, "schema": GRADE, "into": "verdict", "retries": 1})
    assert "at most before any retries" in project.cli("status").out
    assert project.cli("run", "--limit", 1).code == 0
    assert len(generating.server.requests) == 2
    project.run()
    assert len(generating.server.requests) == 8
    assert "became 2 rows" in project.cli("explain", "a").out
    assert 'verdict: {"grade": 4}' in project.cli("explain", "a-g1").out
    assert 'reply: "no"' in project.cli("explain", "b-g0").out
    assert "grade 4" in project.cli("show", "web").out
    assert project.cli("report", "--output", project.folder / "report.html").code == 0
    assert "the reply is not JSON" in (project.folder / "report.html").read_text()


def test_the_estimate_counts_the_chunks_that_a_step_above_will_make(generating):
    texts = ["\n\n".join(f"Paragraph {number} of {name}." for number in range(3)) for name in "ab"]
    generating.project.write("data/a.jsonl", [{"id": number, "text": text} for number, text in enumerate(texts)])
    generating.recipe({"map": {"chunk": {"max_chars": 20}}}, {"prompt": "{text}"})
    status = json.loads(generating.project.cli("status", "--json").out)["datasets"]["web"]["stages"]
    generating.project.build()
    assert status["generate"]["estimate"]["requests"] == len(generating.server.requests) == 6
