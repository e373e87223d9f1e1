"""What a server, or a killed run, may do without costing a reply."""

import shutil
import signal
import subprocess
import threading
import time
from collections import Counter

import pytest

from dj_resources.errors import UserError
from dj_tests.assets.stages.test_qa import recipe
from dj_tests.project import BIN, docs
from dj_tests.servers import free_port, wait_until


def test_passing_faults_lose_nothing(project, model):
    project.write("data/a.jsonl", docs("a", 12))
    working, tries = model.answer, Counter()
    faults = [lambda: (429, "slow down"), lambda: (503, "busy"), lambda: None, lambda: time.sleep(1.5)]

    def answer(passage):
        tries[passage] += 1
        return faults[int(passage.split()[1]) % 4]() if tries[passage] == 1 else working(passage)

    model.answer, model.settings["timeout"] = answer, 1
    recipe(project, model)
    assert project.build()["qa/qa"].usage == (12, 1200, 120)
    assert [row["response"] for row in project.show(name="qa")] == project.texts()


def test_one_retry_after_pauses_every_request(project, model):
    project.write("data/a.jsonl", docs("a", 20))
    working, arrivals, together = model.answer, [], threading.Barrier(4, timeout=30)

    def answer(passage):
        arrivals.append(time.monotonic())
        if len(arrivals) <= 4:
            if together.wait() == 0:
                return 429, "slow down", {"Retry-After": "2"}
            time.sleep(1)
        return working(passage)

    model.answer, model.settings["concurrency"] = answer, 4
    recipe(project, model)
    project.build()
    assert (len(arrivals), arrivals[4] - arrivals[3] >= 2) == (21, True)


def test_all_slots_are_filled_from_pieces_of_one_document(project, model):
    for number in range(16):
        project.write(f"data/{number}.jsonl", docs(number, 1))
    working, together = model.answer, threading.Barrier(8, timeout=30)
    model.answer = lambda passage: (together.wait(), working(passage))[1]
    model.settings |= {"concurrency": 8, "retry_seconds": 1}
    recipe(project, model, web={"source": {"path": "data", "pack_under": 0}})
    project.build()
    assert len(model.passages) == 16


def test_a_request_that_always_fails_is_named_after_the_others_are_done(project, model):
    project.write("data/a.jsonl", docs("a", 10))
    model.settings |= {"concurrency": 2, "retry_seconds": 1}
    recipe(project, model)
    working = model.answer
    model.answer = lambda passage: (500, "on fire") if "Document 0" in passage else working(passage)
    with pytest.raises(UserError, match=r"on fire.* tries, at the request that ends .*Document 0 of a"):
        project.build()
    model.answer = working
    assert project.build()["qa/qa"].usage.requests == 1


@pytest.mark.parametrize(("status", "advice"), [(401, "Check api_key_env"), (404, "Check url and model"), (400, "nay")])
def test_a_refusal_that_will_not_pass_fails_at_once(project, model, status, advice):
    project.write("data/a.jsonl", docs("a", 50))
    model.answer, model.settings["concurrency"] = lambda passage: (status, "nay"), 1
    recipe(project, model, qa={"format": "text"})
    with pytest.raises(UserError, match=advice):
        project.build()
    assert len(model.passages) == 1 + (status == 400)  # That one is tried without its passage too.


def test_a_passage_that_the_server_refuses_is_set_aside(project, model):
    project.write("data/a.jsonl", docs("a", 3))
    model.refuse = lambda request: "Document 0" in str(request) and (400, "against the policy")
    model.answer = lambda passage: [{"type": "text", "text": "Q: Why?\nA: So."}]
    model.settings["concurrency"] = 1
    recipe(project, model)
    project.build()
    [rejected] = project.show("--rejected", name="qa")
    assert (rejected["_line"], "against the policy" in rejected["_reply"]) == (1, True)
    assert (project.texts(name="qa"), "response_format" in model.requests[-1]) == (
        ["Question: Why?\nAnswer: So."] * 2,
        True,
    )


def test_an_overflow_that_is_no_fault_of_the_passage_splits_nothing(project, model):
    project.write("data/a.jsonl", [{"text": "Another fact is here. " * 50}])
    model.refuse = lambda request: (400, "max_tokens is past the maximum context length")
    recipe(project, model)
    with pytest.raises(UserError, match="has no room even for a short prompt"):
        project.build()
    model.refuse = lambda request: None
    assert project.build()["qa/qa"].usage.requests == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_trial_asks_no_more_and_keeps_what_was_in_flight(project, model, how):
    project.write("data/a.jsonl", docs("a", 40))
    working, told = model.answer, threading.Event()
    model.answer = lambda passage: told.wait(120) and working(passage)
    model.settings["concurrency"] = 4
    recipe(project, model)
    command = [BIN / "dj-assets", "run", project.path, "--limit", "40"]
    with subprocess.Popen(command) as process:
        wait_until(lambda: len(model.passages) == 4)
        process.send_signal(how)
        time.sleep(2)
        told.set()
    assert (process.returncode, len(model.passages)) == (130, 4)
    assert project.build()["qa/qa"].usage.requests == 36


def test_an_interrupted_run_says_what_it_waits_for_and_a_second_interrupt_ends_it(project, model):
    project.write("data/a.jsonl", docs("a", 3))
    told = threading.Event()
    model.answer = lambda passage: str(told.wait(60))
    recipe(project, model)
    command = [BIN / "dj-assets", "run", project.path, "--no-dagster"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: len(model.passages) == 3)
            process.send_signal(signal.SIGINT)
            assert any("waiting for 3 requests in flight" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            told.set()


def test_a_server_that_is_not_there_is_not_waited_for(project, model):
    project.write("data/a.jsonl", docs("a", 3))
    model.settings["url"] = f"http://127.0.0.1:{free_port()}/v1"
    recipe(project, model)
    with pytest.raises(UserError, match="Is the server running"):
        project.build()


def test_a_schema_is_offered_until_the_server_refuses_it(project, model):
    project.write("data/a.jsonl", docs("a", 3))
    model.refuse = lambda request: "response_format" in request and (400, "unknown field")
    model.settings["concurrency"] = 1
    recipe(project, model)
    project.build()
    assert ["response_format" in request for request in model.requests] == [True, False, False, False]
    assert model.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["pairs"]


def test_a_server_that_wants_max_completion_tokens_gets_it(project, model):
    project.write("data/a.jsonl", docs("a", 1))
    model.refuse = lambda request: "max_tokens" in request and (400, "Use 'max_completion_tokens' instead.")
    recipe(project, model)
    project.build()
    assert (model.requests[1]["max_completion_tokens"], "response_format" in model.requests[1]) == (192, True)


def test_a_passage_that_overflows_is_split_or_set_aside_and_not_paid_for_again(project, model):
    long = " ".join(f"Fact {n} is here." for n in range(80))
    project.write("data/a.jsonl", [{"text": long}, {"text": "Poison."}])

    def answer(passage):
        if len(passage) > 500 or passage == "Poison.":
            return 400, "This model's maximum context length is 256 tokens."
        return f"Q: What of {passage[:7]}?\nA: {passage}"

    model.answer = answer
    recipe(project, model)
    project.build()
    assert " ".join(row["response"] for row in project.show(name="qa")) == long
    [rejected] = project.show("--rejected", name="qa")
    assert rejected["_reason"] == "the request overflows the model's context"
    shutil.rmtree(project.out / ".work")
    model.passages.clear()
    project.build()
    assert list(filter(None, model.passages)) == ["Poison."]


def test_after_kill_9_only_what_was_in_flight_is_asked_again(project, model):
    project.write("data/a.jsonl", docs("a", 100))
    working, killed = model.answer, threading.Event()
    model.answer = lambda passage: (int(passage.split()[1]) < 60 or killed.wait(120)) and working(passage)
    model.settings["concurrency"] = 8
    recipe(project, model)
    with subprocess.Popen([BIN / "dj-assets", "run", project.path], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: len(model.passages) == 68)
        process.kill()
    killed.set()
    assert project.run()["datasets"]["qa"]["stages"]["qa"]["usage"]["requests"] == 40


def test_the_key_reaches_the_server_and_nothing_else(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-someone-else")
    project.write("data/a.jsonl", docs("a", 1))
    model.answer = lambda passage: (401, f"bad key {model.keys[-1]}")
    recipe(project, model)
    project.cli("run")
    model.settings["api_key_env"] = "LLM_KEY"
    recipe(project, model)
    assert "set LLM_KEY" in project.cli("run").err
    monkeypatch.setenv("LLM_KEY", "sk-SECRET")
    said = project.cli("run")
    assert model.keys == ["Bearer none", "Bearer sk-SECRET"]
    assert "bad key Bearer ***" in said.err
    assert not [path for path in project.folder.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]
