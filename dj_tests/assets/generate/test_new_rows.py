"""Several samples of a row, lists that become rows, and turns of conversations."""

import json

import pytest
import yaml

from dj_resources.errors import UserError
from dj_tests.assets.generate.conftest import completion, first_prompt
from dj_tests.manual.pages import blocks
from dj_tests.pictures import encode, picture, write_rows

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}


def turns(*contents):
    return [{"role": ("user", "assistant")[number % 2], "content": each} for number, each in enumerate(contents)]


def test_samples_keep_their_parents_line_and_split(generating):
    generating.reply(lambda request: f"{first_prompt(request)} {request.get('seed')}")
    texts = [f"Row {number}" for number in range(12)]
    splits = {"train": 0.5, "val": 0.5}
    parents = {row["_key"]: row for row in generating.build(texts, {"filter": ["length"]}, splits=splits)}
    children = generating.build(texts, {"prompt": "{text}", "samples": 2}, splits=splits)
    assert [row["_key"] for row in children] == [f"{key}-g{sample}" for key in parents for sample in (0, 1)]
    assert len({row["text"] for row in children}) == 24
    assert {row["_split"] for row in children} == set(splits)
    for child in children:
        parent = parents[child["_parent"]]
        assert (child["_line"], child["_split"]) == (parent["_line"], parent["_split"])

    best = generating.build(
        texts,
        {"prompt": "{text}", "samples": 3},
        {"annotate": {"chars": "length"}},
        {"select": {"by": "chars", "top": 1, "per": "_parent"}},
    )
    assert [row["_parent"] for row in best] == list(parents)
    assert len(generating.server.requests) == 36
    assert {request["temperature"] for request in generating.server.requests} == {0.8}


def test_a_list_becomes_rows(generating):
    facts = {"a": [{"n": 1}, {"n": 2}], "b": [], "c": [{"n": 3}]}
    generating.reply(lambda request: json.dumps({"facts": facts[first_prompt(request)]}))
    schema = {"type": "object", "properties": {"facts": {"type": "array"}}}
    rows = generating.build(list(facts), {"prompt": "{text}", "schema": schema, "explode": "facts", "into": "fact"})
    made = [(row["_key"], row["_parent"], row["text"], row["fact"]["n"]) for row in rows]
    assert made == [("r0-g0-0", "r0", "a", 1), ("r0-g0-1", "r0", "a", 2), ("r2-g0-0", "r2", "c", 3)]
    assert generating.rejects() == {"r1-g0": ("the reply's list is empty", '{"facts": []}')}


def test_questions_from_a_document_are_answered_in_conversations(generating):
    generating.reply(lambda request: '["Who?", "Why?"]' if "response_format" in request else first_prompt(request)[0:3])
    steps = [{"prompt": "{text}", "explode": True}, {"into": "messages", "samples": 2}]
    rows = generating.build([{"text": "a", "response": 200}], *steps)
    assert [row["messages"] for row in rows] == [turns("Who?", "Who")] * 2 + [turns("Why?", "Why")] * 2
    assert [row["source.response"] for row in rows] == [200] * 4
    assert (rows[-1]["_key"], rows[-1]["_parent"]) == ("r0-g0-1-g1", "r0-g0-1")
    assert "data/a.jsonl:1" in generating.project.cli("explain", "r0-g0-1-g1").out


def test_the_model_sees_the_messages_and_its_turn_is_appended(generating):
    generating.reply(lambda request: completion("Four.", reasoning_content="Add them."))
    messages = [{"role": "system", "content": "Be brief."}, *turns("Hi {text}", "Hello.", "2 + 2?")]
    rows = generating.build(
        [{"messages": messages}, {"messages": turns("Hi", "Hello.")}], {"into": "messages", "system": "Be kind."}
    )
    [request] = generating.server.requests
    assert request["messages"] == [{"role": "system", "content": "Be kind.\n\nBe brief."}, *messages[1:]]
    answer = {"role": "assistant", "content": "Four.", "reasoning_content": "Add them."}
    assert [(row["messages"], row["response"]) for row in rows] == [([*messages, answer], "Four.")]
    assert "ends with an answer" in generating.rejects()["r1"][0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"prompt": "Is {response} so?"}, turns("Hi", "Hello", "Is Hello so?", "Re: Is Hello so?")),
        ({"replace_answer": True}, turns("Hi", "Re: Hi")),
    ],
)
def test_a_finished_conversation_goes_on_or_is_answered_anew(generating, settings, expected):
    [row] = generating.build([{"messages": turns("Hi", "Hello")}], {"into": "messages"} | settings)
    assert row["messages"] == expected


def test_a_field_that_a_conversation_has_by_nature_is_refused_before_any_request(generating):
    with pytest.raises(UserError, match=r'a.jsonl:2 is a conversation, whose "response"'):
        generating.build(["a", {"messages": turns("Hi", "Hello")}], {"prompt": "{text}", "into": "response"})
    assert generating.server.requests == []


def test_a_qa_pair_is_a_conversation_of_two_turns(generating):
    def reply(request):
        is_qa = len(request["messages"]) == 3 and "Tarn" in request["messages"][0]["content"]
        return "Question: Who came?\nAnswer: Ann came." if is_qa else "Yes."

    generating.reply(reply)
    qa = {"qa": {"model": "m"}}
    [pair] = generating.build(["Ann came."], qa, {"prompt": "{response} {_passage}", "into": "response"})
    assert pair["text"] == "Question: Who came?\nAnswer: Yes."
    [chat] = generating.build(["Ann came."], qa, {"prompt": "Sure?", "into": "messages"})
    assert (chat["messages"], chat["_passage"]) == (turns("Who came?", "Ann came.", "Sure?", "Yes."), "Ann came.")
    assert generating.project.samples()[chat["_key"]]["json"]["messages"] == chat["messages"]


def test_tools_are_sent_and_a_call_becomes_the_turn(generating):
    called = {"id": "x1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Bergen"}'}}
    generating.reply(lambda request: completion(None, "tool_calls", tool_calls=[called | {"index": 0}]))
    history = [*turns("Oslo?"), {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "content": "Rain"}]
    rows = [{"messages": history, "tools": TOOLS}, {"messages": history}]
    made = generating.build(rows, {"into": "messages"}, model={"concurrency": 1})
    assert [row["messages"][-1]["tool_calls"] for row in made] == [[called]] * 2
    assert [request.get("tools") for request in generating.server.requests] == [TOOLS, None]
    _, call, result = generating.server.requests[0]["messages"]
    assert call["tool_calls"][0]["function"] == {"name": "weather", "arguments": '{"city": "Oslo"}'}
    assert result == {"role": "tool", "content": "Rain", "tool_call_id": call["tool_calls"][0]["id"]}
    assert generating.project.published() == generating.project.published_from_nothing()
    assert len(generating.server.requests) == 2


def test_a_preference_row_is_answered_anew_only_on_request(generating):
    rows = [{"prompt": "Hi", "chosen": "Hello", "rejected": "Go"}, "Bye"]
    generating.build(rows, {"into": "messages"})
    assert "two answers" in generating.rejects()["r0"][0]
    first, _ = generating.build(rows, {"into": "messages", "replace_answer": True})
    assert (first["messages"], "rejected" in first) == (turns("Hi", "Re: Hi"), False)


def test_samples_of_a_bare_prompt_become_a_preference_pair(generating):
    generating.reply(lambda request: "A long answer." if "seed" in request else "Short.")
    [pair] = generating.build(
        [{"messages": turns("Hi")}],
        {"into": "messages", "samples": 2},
        {"annotate": {"chars": "length"}},
        {"select": {"by": "chars", "pair": True, "per": "_parent"}},
        source={"chat": "prompts"},
    )
    assert pair["prompt"] == turns("Hi")
    assert (pair["chosen"][0]["content"], pair["rejected"][0]["content"]) == ("A long answer.", "Short.")


def test_a_row_with_an_image_is_not_answered_blind(generating):
    generating.project.write("data/cat.gif", b"GIF89a")
    generating.build([{"text": "What is this?", "image": "cat.gif"}, "Hi"], {"into": "messages"})
    assert generating.rejects() == {"r0": ("the row has media, which the model would not see", "")}


def test_an_exported_file_has_the_new_turns(generating):
    sharegpt = {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Old"}]}
    rows = [sharegpt, {"instruction": "Add", "input": "1 2", "output": "Old"}]
    for settings, answer in (({"replace_answer": True}, "Re: "), ({"prompt": "More"}, "Re: More")):
        generating.build(rows, {"into": "messages"} | settings, export={"file": "all.jsonl"})
        lines = (generating.project.folder / "all.jsonl").read_text().splitlines()
        assert [(answer in line, "Old" in line) for line in lines] == [(True, "prompt" in settings)] * 2


def test_the_guides_recipes_run(generating):
    def reply(request):
        schema = request.get("response_format", {}).get("json_schema", {}).get("schema", {})
        schema = schema.get("properties", {}).get("answer", schema)
        by_type = {"object": '{"reason": "Clear.", "grade": 4}', "array": '["Who?", "Why?"]'}
        by_type["integer"] = "5" if "best" in first_prompt(request) else "2"
        return by_type.get(schema.get("type"), "The rest." if "seed" in request else "The best.")

    generating.reply(reply)
    project = generating.project
    project.write("data/web/a.jsonl", [{"text": "A text."}])
    write_rows(project, {"A photo.": encode(picture(1))}, "data/captions.jsonl")
    questions_by_dataset = {"photos": ["What is in the foreground?"]}
    for block in blocks("docs/guides/generate.md", "yaml"):
        project.write("recipe.yaml", block.replace("http://localhost:8000/v1", generating.server.settings["url"]))
        project.build()
        [name] = yaml.safe_load(block)["datasets"]
        questions = questions_by_dataset.get(name, ["Who?", "Why?"])
        expected = ["The best."] if name == "web" else [f"Question: {each}\nAnswer: The best." for each in questions]
        assert project.texts(name=name) == expected
