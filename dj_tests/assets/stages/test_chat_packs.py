"""Packs hold whole conversations with their masks, and a model learns from them as from each conversation alone."""

import json
import math
import random
from itertools import pairwise

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from dj_assets.stages.shards.chat_packs import packer
from dj_assets.stages.shards.chat_packs.bin_packing import assign_packs
from dj_tests.chat_templates import SMOLLM2, chat, write_tokenizer
from dj_tests.loaders import energon
from dj_tests.manual.pages import blocks

LENGTH = 256
SPLITS = {"train": 0.8, "val": 0.2}


def chats(count, seed=0):
    draw = random.Random(seed)
    return [
        chat(f"Question {seed} {n}?", "word " * int(draw.expovariate(1 / 10)) + "end", topic=draw.choice("ab"))
        for n in range(count)
    ]


def write_recipe(project, compute=None, blends=None, **shards):
    """`plain` has the rows of `web` unpacked."""
    vocabulary = {"tokenizer": write_tokenizer(project, "chatml"), "chat_template": True}
    datasets = {
        "web": {"source": "data", "splits": SPLITS, "vocabulary": vocabulary, "shards": {"pack": LENGTH} | shards},
        "plain": {"from": "web", "vocabulary": {"from": "web", "chat_template": True}},
    }
    project.recipe(datasets, compute=compute or {}, blends=blends or {})


def unpacked(packs):
    """Return the tokens and the mask of each conversation, by its key."""
    conversations = []
    for pack in packs.values():
        tokens, mask, boundaries = (pack[f"{name}.npy"].tolist() for name in ("tokens", "loss_mask", "boundaries"))
        assert len(tokens) == len(mask) == LENGTH
        assert boundaries[0] == 0
        assert not any(tokens[boundaries[-1] :] + mask[boundaries[-1] :])
        for key, (start, end) in zip(pack["json"]["keys"], pairwise(boundaries), strict=True):
            conversations.append((key, tokens[start:end], mask[start:end]))
    return sorted(conversations)


def fitting(project, split):
    samples = project.samples("plain", split).items()
    whole = [(key, sample["tokens.npy"].tolist(), sample["loss_mask.npy"].tolist()) for key, sample in samples]
    return sorted(conversation for conversation in whole if len(conversation[1]) <= LENGTH)


def test_many_small_files_fill_their_packs(project):
    for number in range(150):
        project.write(f"data/{number}.jsonl", chats(5, number))
    project.write("data/long.jsonl", [chat("Q", "A"), chat("Q", "long " * LENGTH)])
    write_recipe(project)
    said = project.cli("run", "--no-dagster")
    assert said.code == 0, said.err

    for split in SPLITS:
        packs = project.samples("web", split)
        assert unpacked(packs) == fitting(project, split)
        fill = sum(pack["boundaries.npy"][-1] for pack in packs.values()) / (len(packs) * LENGTH)
        assert f"{split} {len(fitting(project, split))} (packs {fill:.1%} full)" in said.out
        assert fill >= (0.97 if split == "train" else 0.94)  # The last pack of `val` is a fortieth of that split.
    rejects = project.show("--rejected")
    assert len(rejects) + len(project.show()) == 752
    assert {row["_reason"] for row in rejects} == {"longer than a pack of 256 tokens"}
    assert ("data/long.jsonl", 2) in [(row["_file"], row["_line"]) for row in rejects]
    assert f"set aside {len(rejects)} of 752 conversations as too long" in said.err

    assert project.cli("report", "--output", project.folder / "report.html").code == 0
    page = (project.folder / "report.html").read_text()
    assert "longer than a pack of 256 tokens" in page
    assert "% full" in page
    key, pack = next(item for item in project.samples().items() if len(item[1]["json"]["keys"]) > 1)
    explained = project.cli("explain", pack["json"]["keys"][1]).out
    assert f"in the pack {key}" in explained
    traces = [json.loads(line) for line in project.cli("explain", key, "--json").out.splitlines()]
    assert [trace["key"] for trace in traces] == pack["json"]["keys"]


@pytest.mark.parametrize("shards", [{}, {"shuffle_seed": 3, "group_by": "topic"}])
def test_the_packs_depend_on_no_setting_of_compute(project, monkeypatch, shards):
    monkeypatch.setattr(packer, "WINDOW_TOKENS", 0)
    for number in range(2):
        project.write(f"data/{number}.jsonl", chats(300, number))
    write_recipe(project, compute={"workers": 4, "memory": "1MB"}, **shards)
    project.build()
    assert unpacked(project.samples()) == fitting(project, "train")
    write_recipe(project, compute={"workers": 1}, **shards)
    assert project.published() == project.published_from_nothing()


@pytest.mark.parametrize(("shortest", "longest"), [(1, 2048), (40, 120), (250, 420), (700, 1300)])
def test_packs_are_full_for_many_kinds_of_lengths(shortest, longest):
    lengths = np.random.default_rng(0).integers(shortest, longest + 1, 3000)
    tokens_by_pack = np.bincount(assign_packs(lengths, 2048), lengths)
    assert tokens_by_pack.max() <= 2048
    assert lengths.sum() / (np.count_nonzero(tokens_by_pack) * 2048) >= 0.97


@pytest.mark.parametrize("count", [240, 3000])
def test_packs_are_full_with_three_or_four_conversations_each(count):
    lengths = np.random.default_rng(0).lognormal(5.7, 0.3, count).astype(int)
    pack_count = len(np.unique(assign_packs(lengths, 1024)))
    assert pack_count <= math.ceil(1.005 * lengths.sum() / 1024)


def test_a_pack_has_one_group(project):
    for number in range(6):
        project.write(f"data/{number}.jsonl", chats(20, number))
    write_recipe(project, group_by="topic", blends={"only_a": {"train": {"dataset": "web", "group": "a"}}})
    project.build()
    keys_in_a = {key for key, sample in project.samples("plain").items() if sample["json"]["topic"] == "a"}
    packs = project.samples()
    drawn = [packs[sample.__key__.rpartition("/")[2]] for sample in energon(project.out / "only_a.yaml")]
    assert {key for pack in drawn for key in pack["json"]["keys"]} == keys_in_a & {key for key, *_ in unpacked(packs)}


def test_a_new_file_leaves_most_shards_as_they_are(project):
    for number in range(12):
        project.write(f"data/{number}.jsonl", chats(15, number))
    write_recipe(project)
    pieces = project.computed()["web/shards"]
    project.write("data/new.jsonl", chats(15, 99))
    computed = project.computed()
    assert computed["web/shards_pack"] == 1
    assert computed["web/shards"] <= 3 < pieces
    assert project.published() == project.published_from_nothing()


def test_a_blend_of_packed_datasets(project):
    vocabulary = {"tokenizer": write_tokenizer(project, "chatml"), "chat_template": True}
    datasets = {}
    for number, name in enumerate("ab"):
        project.write(f"{name}.jsonl", chats(40, number))
        datasets[name] = {"source": f"{name}.jsonl", "vocabulary": vocabulary, "shards": {"pack": LENGTH}}
    project.recipe(datasets, blends={"mix": {"train": {"blend": [{"dataset": "a", "weight": 3}, {"dataset": "b"}]}}})
    assert [warning for warning in project.warnings() if "too long" not in warning] == []
    masks_by_tokens = {
        tuple(pack["tokens.npy"].tolist()): (name, pack["loss_mask.npy"].tolist())
        for name in "ab"
        for pack in project.samples(name).values()
    }
    names = []
    for sample in energon(project.out / "mix.yaml", count=200):
        tokens, mask, _ = sample.sequence
        name, expected_mask = masks_by_tokens[tuple(tokens.tolist())]
        assert mask.tolist() == expected_mask
        names.append(name)
    assert names.count("a") == pytest.approx(150, abs=25)
    said = project.cli("verify", "--json")
    assert said.code == 0, json.loads(said.out)


def small_model(tokenizer):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, use_cache=False, **sizes))


def step_on(model, loss):
    """Take a step, and return the loss and the weights after it."""
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    return loss.item(), torch.nn.utils.parameters_to_vector(model.parameters())


def loss_from_the_template(model, tokenizer, rows):
    """Each conversation goes through the model alone. In ChatML, an answer is what follows the prompt for it."""
    losses = []
    for messages in (row["messages"] for row in rows):
        ids = tokenizer.apply_chat_template(messages, return_tensors="pt")["input_ids"]
        log_probabilities = model(ids).logits[0].log_softmax(-1)
        for turn in range(1, len(messages), 2):
            start = len(tokenizer.apply_chat_template(messages[:turn], add_generation_prompt=True)["input_ids"])
            end = len(tokenizer.apply_chat_template(messages[: turn + 1])["input_ids"]) - 1  # A line break follows.
            losses += [-log_probabilities[position - 1, ids[0, position]] for position in range(start, end)]
    return torch.stack(losses).mean()


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_training_step_from_energon_has_the_loss_of_the_template(project, is_packed):
    rows = [
        chat("Paris or Lyon?", "Paris", "Why Paris?", "It is the capital."),
        chat("Größe?", "Größe 42"),
        chat("A", "A"),
    ]
    project.write("data/a.jsonl", rows)
    vocabulary = {"tokenizer": write_tokenizer(project, "chatml"), "chat_template": True}
    project.dataset(vocabulary=vocabulary, shards={"pack": LENGTH if is_packed else None})
    project.build()
    tokenizer = AutoTokenizer.from_pretrained(project.folder / "tokenizer")

    samples = energon(project.out / "web.yaml")
    assert len(samples) == (1 if is_packed else 3)
    tokens, mask = (
        torch.nn.utils.rnn.pad_sequence([sample.sequence[index].long() for sample in samples], batch_first=True)
        for index in (0, 1)
    )
    positions = None
    if is_packed:
        lengths = torch.tensor([*samples[0].sequence[2].tolist(), LENGTH]).diff()
        positions = torch.cat([torch.arange(length) for length in lengths])[None]
    model = small_model(tokenizer)
    loss, weights = step_on(
        model, model(tokens, position_ids=positions, labels=tokens.masked_fill(mask == 0, -100)).loss
    )

    model = small_model(tokenizer)
    expected_loss, expected_weights = step_on(model, loss_from_the_template(model, tokenizer, rows))
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    torch.testing.assert_close(weights, expected_weights, atol=1e-4, rtol=0)


def test_the_training_example_of_the_manual(project, monkeypatch):
    """It runs on a small model in place of SmolLM2, with a single pack, whose loss is known."""
    rows = chats(5)
    project.write("data/chats.jsonl", rows)
    write_tokenizer(project, "chatml", "model")
    tokenizer = AutoTokenizer.from_pretrained(project.folder / "model")
    model = small_model(tokenizer)
    model.save_pretrained(project.folder / "model")
    page = "docs/guides/chat-tokens.md"
    project.write("recipe.yaml", blocks(page, "yaml")[0].replace(SMOLLM2, "./model"))
    project.build()
    monkeypatch.chdir(project.folder)
    [code] = blocks(page, "python")
    printed = []
    exec(code.replace(SMOLLM2, "./model"), {"print": printed.append})
    losses = [float(line.removeprefix("loss ")) for line in printed]
    assert losses[0] == pytest.approx(loss_from_the_template(model, tokenizer, rows).item(), abs=0.006)
    assert losses[-1] < losses[0]
