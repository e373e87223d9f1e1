"""Both backends with a real model."""

import json
import re
import shutil

import pytest
from transformers import AutoTokenizer

from dj_resources.compute import Compute
from dj_resources.errors import UserError
from dj_resources.models import LocalModel, Message, Request, Sampling, local
from dj_resources.models.decoding import BatchDecoder
from dj_resources.models.prompts import prompt_ids
from dj_tests.project import BIN
from dj_tests.servers import free_port, serving

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PASSAGE = "The lighthouse at Skarv was built in 1858. Its lamp burned whale oil until 1902."


def request(text, max_tokens=12, **sampling):
    return Request((Message("user", text),), Sampling(max_tokens, **sampling))


def replies_to(model, requests, compute=None):
    found = {}
    model.complete(requests, compute or Compute(), lambda asked, reply: found.update({requests.index(asked): reply}))
    return [found[number] for number in range(len(requests))]


@pytest.fixture(scope="module")
def small():
    return LocalModel(SMALL)


def test_a_batch_gives_what_transformers_generates_one_at_a_time(small):
    import torch
    from transformers import AutoModelForCausalLM

    requests = [request(text, 20) for text in ("What is 2 + 2?", f"{PASSAGE} Tell me more.", "Say hi.")]
    tokenizer, model = (
        AutoTokenizer.from_pretrained(SMALL),
        AutoModelForCausalLM.from_pretrained(SMALL, dtype="float32"),
    )
    replies = replies_to(small, requests)
    assert {reply.cut_off for reply in replies} == {True, False}
    for asked, reply in zip(requests, replies, strict=True):
        ids = prompt_ids(tokenizer, asked)
        new = model.generate(torch.tensor([ids]), max_new_tokens=20, do_sample=False)[0, len(ids) :]
        assert (reply.text, *reply[3:5]) == (tokenizer.decode(new, skip_special_tokens=True), len(ids), len(new))


def test_a_seed_fixes_a_sample_whatever_else_is_in_the_batch(small):
    def story(seed, *others):
        requests = [
            request(text, temperature=1.5, seed=seed, parameters={"top_k": 50}) for text in ("A tale:", *others)
        ]
        return replies_to(small, requests)[0].text

    assert story(1) == story(1, PASSAGE) != story(2)


def test_a_prompt_past_the_context_is_reported_and_not_run(small):
    assert [reply.too_long for reply in replies_to(small, [request("a " * 9000, 1), request("a", 1)])] == [True, False]


def test_batches_halve_when_memory_runs_out_and_each_device_gets_some(monkeypatch):
    import torch

    real, sizes, used, compute = BatchDecoder.generate, [], set(), Compute(dtype="float32")

    def cramped(decoder, prompts):
        sizes.append(len(prompts))
        used.add(id(decoder.model))
        if len(prompts) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(decoder, prompts)

    monkeypatch.setattr(BatchDecoder, "generate", cramped)
    monkeypatch.setattr(compute, "torch_devices", lambda: ["cpu", "cpu"])
    room, model = 2, LocalModel(SMALL, batch_size=8)
    assert all(reply.text for reply in replies_to(model, [request(f"Count to {n}", 1) for n in range(16)], compute))
    assert (sizes[0], sizes[-1], len(used)) == (8, 2, 2)
    room = 0
    with pytest.raises(UserError, match="runs out of memory on one request"):
        replies_to(model, [request("a")], compute)


def test_data_juicers_hf_model_form_runs_and_stored_replies_load_no_model(project, monkeypatch):
    project.write("in.jsonl", [{"text": PASSAGE}])
    settings = f"{{hf_model: {SMALL}, max_num: 1, sampling_params: {{max_new_tokens: 60}}}}"
    head = "dataset_path: in.jsonl\nexport_path: qa.jsonl\nprocess:\n"
    project.write("recipe.yaml", f"{head}- generate_qa_from_text_mapper: {settings}")
    project.build()
    written = (project.folder / "qa.jsonl").read_text()
    assert json.loads(written)["query"].endswith("?")
    shutil.rmtree(project.folder / "qa.dj-assets/.work")
    monkeypatch.delattr(local, "load_replicas")
    assert project.computed()["data/qa"] == 1
    assert (project.folder / "qa.jsonl").read_text() == written


def test_a_real_server_writes_pairs_that_outlive_it(project):
    port = free_port()
    project.write("data/a.jsonl", [{"text": PASSAGE}])
    models = {"m": {"url": f"http://127.0.0.1:{port}/v1", "model": SMALL}}
    project.recipe({"web": {"source": "data", "qa": {"model": "m", "pairs": 1}}}, models=models)
    command = [BIN / "transformers", "serve", SMALL, "--host", "127.0.0.1", "--port", port, "--dtype", "float32"]
    with serving(command, f"http://127.0.0.1:{port}/health"):
        project.build()
    [pair] = project.show()
    assert pair["query"].endswith("?")
    assert {"lighthouse", "Skarv", "lamp", "1858", "1902"} & set(re.findall(r"\w+", pair["text"]))
    assert project.published() == project.published_from_nothing()


def test_a_control_token_in_a_document_stays_text():
    tokenizer = AutoTokenizer.from_pretrained(SMALL)

    def ends(text):
        return prompt_ids(tokenizer, request(text)).count(tokenizer.eos_token_id)

    assert ends(f"a {tokenizer.eos_token} b") == ends("a b")
    expected = tokenizer.apply_chat_template([{"role": "user", "content": "Hi there"}], add_generation_prompt=True)
    assert prompt_ids(tokenizer, request("Hi there")) == expected["input_ids"]


def test_a_models_identity_follows_its_revision_or_its_files(tmp_path):
    name, _, commit = LocalModel(SMALL).identity().partition("@")
    assert (name, len(commit)) == (SMALL, 40)
    with pytest.raises(UserError, match=r"no config\.json here"):
        LocalModel(str(tmp_path)).identity()
    identities = set()
    for content in ("{}", "{ }", "{}"):
        (tmp_path / "config.json").write_text(content)
        identities.add(LocalModel(str(tmp_path)).identity())
    assert len(identities) == 2
