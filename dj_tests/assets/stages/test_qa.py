import json
import shutil

import pytest

from dj_resources.errors import UserError
from dj_tests.project import docs


def recipe(project, model, top=None, web=None, qa=None, **qa_stages):
    datasets = {
        "web": {"source": "data", **(web or {})},
        "qa": {"from": "web", "qa": {"model": "m", **(qa or {})}, **qa_stages},
    }
    project.recipe(datasets, **{"models": {"m": model.settings}, **(top or {})})


def test_pairs_follow_their_documents(project, model):
    project.write("data/a.jsonl", [doc | {"url": n, "query": "theirs"} for n, doc in enumerate(docs("{a}", 40))])
    recipe(project, model, web={"filter": [{"length": {"min_chars": 25}}], "splits": {"train": 0.5, "val": 0.5}})
    project.build()
    expected = [(f"{r['_key']}-q0-0", r["_split"], r["_line"], r["url"], r["text"]) for r in project.show()]
    assert [(r["_key"], r["_split"], r["_line"], r["url"], r["response"]) for r in project.show(name="qa")] == expected
    sample = next(iter(project.samples("qa").values()))
    assert sample["txt"] == f"Question: What does it say?\nAnswer: {sample['json']['response']}"
    assert sample["json"]["query"] == "What does it say?"


def test_no_reply_is_paid_for_twice(project, model):
    for name in "abc":
        project.write(f"data/{name}.jsonl", docs("same", 5) + docs(name, 1))
    recipe(project, model)
    project.build()
    assert len(model.passages) == 8
    recipe(project, model, filter=["grounded"], web={"splits": {"train": 0.9, "val": 0.1}})
    assert not {"web/ingest", "qa/qa"} & project.computed().keys()
    shutil.rmtree(project.out / ".work")
    (project.folder / "data/a.jsonl").rename(project.folder / "data/z.jsonl")
    with next((project.out / ".replies").glob("*/*")).open("a") as segment:
        segment.write('{"request": "cut off by kill -9')
    recipe(project, model, top={"partitions": 3, "models": {"m": model.settings | {"url": "http://127.0.0.1:9/v1"}}})
    project.build()
    assert (len(model.passages), len(project.show(name="qa"))) == (8, 18)


def test_another_model_is_asked_again(project, model):
    project.write("data/a.jsonl", docs("a", 2))
    for name in ("one", "two"):
        recipe(project, model, top={"models": {"m": model.settings | {"model": name}}})
        project.build()
    assert len(model.passages) == 4


def test_unusable_replies_are_set_aside(project, model):
    project.write("data/a.jsonl", [{"text": "refuse"}, {"text": " "}, {"text": "echo"}, {"text": "fine"}])
    replies = {"refuse": "I cannot.", "echo": "Q: Where is the Tarn footbridge?\nA: echo", "fine": "Q: A  b?\nA: fine"}
    model.answer = replies.get
    recipe(project, model, filter=["normalize_whitespace"])
    assert "3 unusable replies" in project.build()["qa/qa"].warnings[0]
    assert {row["_line"]: (row["_reason"], row["_reply"]) for row in project.show("--rejected", name="qa")} == {
        1: ("no pair in the reply", "I cannot."),
        2: ("no text to ask about", ""),
        3: ("about the prompt's example", replies["echo"]),
    }
    [row] = project.show(name="qa")
    assert (row["text"], row["messages"][0]["content"]) == ("Question: A b?\nAnswer: fine", "A b?")


def test_a_question_is_kept_once_for_a_document_and_in_its_script(project, model):
    project.write(
        "data/a.jsonl", [{"text": "One more sentence follows here. " * 8}, {"text": "这座桥是用花岗岩建的。"}]
    )
    model.answer = lambda passage: "Q: What follows?\nA: One.\nQ: what  follows\nA: Two.\n问：什么桥？\n答：花岗岩"
    recipe(project, model, qa={"passage_tokens": 32})
    project.build()
    assert [(row["_line"], row["query"]) for row in project.show(name="qa")] == [(1, "What follows?"), (2, "什么桥？")]
    reasons = {row["_reason"] for row in project.show("--rejected", name="qa")}
    assert reasons == {"a repeated question", "not in the passage's script"}


def test_settings_reach_the_server_and_braces_survive(project, model):
    project.write("data/a.jsonl", [{"text": "A {text} and {pairs} and {0}"}])
    prompt = 'Give {pairs} as {"q": {x}}.\n\n{text}'
    parameters = {"top_p": 0.9, "stop": ["12"], "chat_template_kwargs": {"enable_thinking": False}}
    qa = {"prompt": prompt, "system": "Be brief.", "temperature": 0.7, "seed": 3, "max_tokens": 50}
    recipe(project, model, qa=qa | {"parameters": parameters})
    project.build()
    user = 'Give 2 as {"q": {x}}.\n\nA {text} and {pairs} and {0}'
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": user}]
    sampling = {"max_tokens": 50, "temperature": 0.7, "seed": 3, **parameters}
    assert model.requests == [{"model": "scripted", "messages": messages, **sampling}]
    [first] = project.show(name="qa")
    recipe(project, model, qa=qa | {"seed": 4})
    project.build()
    recipe(project, model)
    project.build()
    assert len(model.requests) == 3
    assert project.show(name="qa")[0]["_prompt"] != first["_prompt"]


def test_a_low_yield_stops_the_run_early_and_running_again_spends_nothing(project, model):
    project.write("data/a.jsonl", docs("a", 200))
    model.answer, model.settings["concurrency"] = lambda passage: "I would rather not.", 1
    recipe(project, model)
    for _ in range(2):
        with pytest.raises(UserError, match=r"(?s)only 0 of the first 20 replies.*I would rather not"):
            project.build()
        assert len(model.passages) == 20
    recipe(project, model, qa={"min_yield": 0})
    project.build()
    assert len(model.passages) == len(project.show("--rejected", name="qa")) == 200


def test_copies_of_one_bad_page_are_one_reply_and_a_later_collapse_stops_the_run(project, model):
    project.write("data/a.jsonl", [{"text": "Not found"}] * 40 + docs("a", 300))
    working, model.settings["concurrency"] = model.answer, 1
    model.answer = lambda passage: working(passage) if 1 < len(model.passages) <= 30 else '{"q": "...", "a": "..."}'
    recipe(project, model)
    with pytest.raises(UserError, match=r"(?s)none of the last 100 replies.*a placeholder"):
        project.build()
    assert len(model.passages) == 130


def test_a_judge_that_gives_no_scores_is_stopped(project, model):
    project.write("data/a.jsonl", docs("a", 50))
    writing = model.answer
    model.answer = lambda text: "<think>Hmm" if text.startswith("Passage:") else writing(text)
    recipe(project, model, filter=[{"judge": {"model": "m"}}])
    with pytest.raises(UserError, match="none of 20 replies has a score"):
        project.build()
    assert len(model.requests) == 70


def test_a_trial_publishes_nothing_and_its_replies_are_used_again(project, model):
    for name in "abc":
        project.write(f"data/{name}.jsonl", docs(name, 10))
    blends = {"mix": {"train": {"dataset": "qa"}}}
    recipe(project, model, top={"blends": blends}, export={"file": "qa.jsonl"})
    said = project.cli("run", "--limit", 7)
    assert "qa/qa spent 7 requests, 700 tokens in and 70 out" in said.out, said.err
    assert {path.name for path in project.out.iterdir()} == {".format.json", ".work", ".replies"}
    assert not (project.folder / "qa.jsonl").exists()
    tried = project.show("--trial", 7, name="qa")
    assert [row["_file"][5] + str(row["_line"]) for row in tried] == ["a1", "a2", "a3", "b1", "b2", "c1", "c2"]
    assert project.run()["datasets"]["qa"]["stages"]["qa"]["usage"]["requests"] == 23
    published = project.published()
    assert project.cli("run", "--limit", 2).code == 0
    assert (project.published(), len(model.passages)) == (published, 30)
    assert all(row in project.show(name="qa") for row in tried)


def test_status_estimates_what_is_not_stored_and_asks_nothing(project, model):
    def estimate():
        return json.loads(project.cli("status", "--json").out)["datasets"]["qa"]["stages"]["qa"]["estimate"]

    project.write("data/a.jsonl", [*docs("a", 9), {"text": " ".join(f"Sentence {n}." for n in range(300))}])
    recipe(project, model, qa={"max_tokens": 70})
    first = estimate()
    assert (model.passages, project.out.exists()) == ([], False)
    project.build()
    assert (first["requests"], first["completion_tokens"]) == (len(model.passages), 70 * len(model.passages))
    project.write("data/b.jsonl", docs("a", 11))
    assert estimate()["requests"] == 2
    assert "qa/qa would spend about 2 requests" in project.cli("status").out


@pytest.mark.parametrize(("budget", "asked"), [({"requests": 9}, 0), ({"tokens": 1000}, 0), ({"requests": 10}, 10)])
def test_a_run_that_would_pass_its_budget_asks_nothing(project, model, budget, asked):
    project.write("data/a.jsonl", docs("a", 10))
    model.settings["budget"] = budget
    recipe(project, model)
    said = project.cli("run")
    assert (len(model.passages), "and its budget is" in said.err) == (asked, not asked)


def test_a_judge_scores_each_pair_once_within_the_budget(project, model):
    project.write("data/a.jsonl", docs("a", 4))
    writing, marks = (
        model.answer,
        ["Score: 5", "A score of 5 needs more. **Score (1-5):** 2", "4/5", "No idea, in 1932."],
    )
    model.answer = lambda text: marks[int(text.split()[2])] if text.startswith("Passage:") else writing(text)
    model.settings |= {"budget": {"requests": 6}, "concurrency": 1}
    recipe(project, model, filter=[{"judge": {"model": "m"}}])
    with pytest.raises(UserError, match=r"filter\[0\].judge: this run would take about 7 requests"):
        project.build()
    assert len(model.requests) == 6
    project.build()
    assert [(row["_line"], row["_value"]) for row in project.show("--rejected", name="qa")] == [(2, 2), (4, None)]
    shutil.rmtree(project.out / ".work")
    recipe(project, model, filter=[{"judge": {"model": "m", "min_score": 2}}])
    project.build()
    assert (len(project.show(name="qa")), len(model.requests)) == (3, 8)


def test_an_extractive_model_tells_a_wrong_answer_in_the_passages_words(project, model):
    filler = "The weather that year was much like that of any other. " * 40
    project.write("data/a.jsonl", [{"text": f"{filler}The bridge opened in 1932. The tunnel opened in 1957."}])
    reply = "Q: When did the tunnel open?\nA: It opened in 1957.\nQ: When did the bridge open?\nA: 1957"
    model.answer = lambda passage: reply
    recipe(project, model, qa={"passage_tokens": 1000}, filter=["grounded", "answerable"])
    project.build()
    assert [row["response"] for row in project.show(name="qa")] == ["It opened in 1957."]
    assert [row["_reason"] for row in project.show("--rejected", name="qa")] == ["answerable"]


@pytest.mark.parametrize(
    ("qa", "message"),
    [
        ({"prompt": "Ask about {txt}"}, "qa.prompt: the model would not see the passage"),
        ({"parameters": {"temperature": 1}}, "qa.parameters.temperature: dj-assets sets this"),
        ({"model": "here", "parameters": {"top_q": 1}}, 'no parameter of a local model is called "top_q"'),
    ],
)
def test_a_mistake_in_qa_is_named(project, model, qa, message):
    recipe(project, model, top={"models": {"m": model.settings, "here": {"local": "a/b"}}}, qa=qa)
    assert message in project.cli("check").err
