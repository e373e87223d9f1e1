"""Follows docs/examples/sft.md. A scripted server is the teacher, except in the test that is marked `long`."""

import json
import re
from collections import Counter
from itertools import islice

import pytest
from transformers import AutoTokenizer

from dj_assets.cli.main import main
from dj_tests.manual.following import edit, run_commands, run_loader, table_rows
from dj_tests.project import Project

PAGE = "docs/examples/sft.md"
STUDENT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PERSONAL_DATA = {"reader42@example.org": "<EMAIL>", "+1 202 555 0143": "<PHONE>", "192.0.2.17": "<IP>"}
ROLES = {"human": "user", "gpt": "assistant"}
GRADES = {"winter": [3, 5], "spring": [2, 1], "library": [4, 2]}
"""For a word of each passage, the grades of the two answers about it."""


@pytest.fixture
def sft(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return Project(project.folder / "sft")


def scripted_teacher():
    grades_left = {topic: list(grades) for topic, grades in GRADES.items()}

    def reply(request):
        asked = " ".join(message["content"] for message in request["messages"])
        topic = next((topic for topic in GRADES if topic in asked), "nothing")
        if grade := re.search(r"is worth (\d)", asked):
            return json.dumps({"answer": int(grade[1])})
        if request["messages"][0]["role"] == "system":
            return f"This is worth {(grades_left.get(topic) or [0]).pop()}, says teacher@example.org."
        return f"What about {topic}?"

    return reply


def source_chats(sft):
    """Each conversation's messages by its id, masked by hand."""
    chats = {}
    for path in (sft.folder / "data/chats").iterdir():
        text = path.read_text()
        for value, mask in PERSONAL_DATA.items():
            text = text.replace(value, mask)
        for row in map(json.loads, text.splitlines()):
            turns = [{"role": ROLES[turn["from"]], "content": turn["value"]} for turn in row.get("conversations", ())]
            chats[row["id"]] = row.get("messages", turns)
    return chats


def assert_rows_are_set_aside_as_the_guide_says(sft):
    listed = {tuple(row[:3]) for row in table_rows(PAGE, "See what happened")}
    rejected = [(name, row) for name in ("chats", "answers") for row in sft.show("--rejected", name=name)]
    assert {(name, row["_key"], row["_reason"]) for name, row in rejected if "_document" not in row} == listed


def assert_the_loader_gives(chats, answers):
    """Both are lists of conversations. All must come, each with a loss on just its answers, at 3 tokens to 1."""
    tokenizer = AutoTokenizer.from_pretrained(STUDENT)
    expected = {}
    for name, conversations in (("chats", chats), ("answers", answers)):
        for messages in conversations:
            ids = tokenizer.apply_chat_template(messages, return_dict=False)
            said = "".join(f"{turn['content']}<|im_end|>" for turn in messages if turn["role"] == "assistant")
            expected[tuple(ids)] = (name, said)

    drawn = Counter()
    for batch in islice(run_loader(PAGE)["batches"], 500):
        for ids, is_real, labels in zip(batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True):
            ids = tuple(ids[is_real == 1].tolist())
            if ids not in drawn:
                assert tokenizer.decode(labels[labels != -100]) == expected[ids][1]
            drawn[ids] += len(ids)
    assert drawn.keys() == expected.keys()
    chat_tokens = sum(count for ids, count in drawn.items() if expected[ids][0] == "chats")
    assert chat_tokens / drawn.total() == pytest.approx(0.75, abs=0.05)


def training_chats(sft, *also_dropped):
    dropped = {row[1] for row in table_rows(PAGE, "See what happened")} | set(also_dropped)
    held_out = sft.samples("chats", "val").keys()
    assert held_out
    return [messages for key, messages in source_chats(sft).items() if key not in dropped | held_out]


def test_the_guide_with_a_served_teacher(sft, model, capsys):
    model.refuse = lambda request: {"choices": [{"message": {"content": reply(request)}, "finish_reason": "stop"}]}
    reply = scripted_teacher()
    assert main(["init", "--example", "sft"]) == 0
    edit(sft.path, "  teacher: {local:", "  # teacher: {local:")
    edit(sft.path, '# teacher: {url: "http://localhost:8000/v1"', f'teacher: {{url: "{model.settings["url"]}"')
    edit(sft.path, "concurrency: 64", "retry_seconds: 5")
    edit(sft.path, "# - field:", "- field:")
    sft.build()
    assert len(source_chats(sft)) == 18
    assert len(model.requests) == 3 + 6 + 6
    assert "loans@example.org" not in json.dumps(model.requests)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(sft.folder)
        assert "writing to <EMAIL>" in run_commands(PAGE, "See what happened", capsys)
        assert_rows_are_set_aside_as_the_guide_says(sft)
        assert "set aside by decontaminate" in run_commands(PAGE, "Change something", capsys)
        assert "This was a trial" in run_commands(PAGE, "Use your own data", capsys)
        assert len(model.requests) == 15
        run_commands(PAGE, "Load it", capsys)

        answers = []
        for topic, grades in GRADES.items():
            if max(grades) >= 4:
                answer = {"role": "assistant", "content": f"This is worth {max(grades)}, says <EMAIL>."}
                answers.append([{"role": "user", "content": f"What about {topic}?"}, answer])
        assert_the_loader_gives(training_chats(sft, "reverse"), answers)


@pytest.mark.long
def test_the_recipe_as_it_is_written(sft, capsys):
    run_commands(PAGE, "From conversations and documents to a fine-tuning set", capsys)
    assert_rows_are_set_aside_as_the_guide_says(sft)
    graded = sft.show("--stage", "grade", name="answers")
    kept = sft.show(name="answers")
    assert sorted(row["_parent"] for row in kept) == sorted({row["_parent"] for row in graded})
    for row in kept:
        assert row["grade"] == max(other["grade"] for other in graded if other["_parent"] == row["_parent"])
    assert_the_loader_gives(training_chats(sft), [row["messages"] for row in kept])
