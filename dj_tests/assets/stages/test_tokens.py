"""Text vocabularies, packing, and Megatron's format."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

from dj_assets.publish.megatron import write_token_index
from dj_assets.stages.vocabulary import bpe
from dj_assets.store.records import Blob
from dj_resources.errors import UserError
from dj_resources.storage.disk import DiskFolder
from dj_tests.loaders import energon
from dj_tests.project import docs

ODD = ["naïve café's  12345\n\n\tcode()", "日本語のテキスト。ภาษาไทย 🙂", "a <|endoftext|> b", "", "x" * 200]
TEXTS = [doc["text"] for doc in docs("the corpus", 300)] + ODD


@pytest.fixture
def corpus(project):
    project.write("data/a.jsonl", [{"text": text, "n": n} for n, text in enumerate(TEXTS[:100])])
    project.write("data/b.jsonl", [{"text": text} for text in TEXTS[100:]])
    return project


def test_training_from_counts_equals_training_on_the_text(corpus):
    corpus.dataset({"path": "data", "piece_size": "5kB"}, vocabulary={"bpe_size": 400})
    corpus.build()
    ours = Tokenizer.from_file(str(corpus.version() / "vocabulary/tokenizer.json"))
    direct = Tokenizer(models.BPE())
    direct.pre_tokenizer = ours.pre_tokenizer
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    direct.train_from_iterator(
        TEXTS, trainers.BpeTrainer(vocab_size=400, special_tokens=[bpe.EOS], initial_alphabet=alphabet)
    )
    assert json.loads(ours.to_str())["model"] == json.loads(direct.to_str())["model"]
    assert corpus.published() == corpus.published_from_nothing()


@pytest.mark.parametrize("vocabulary", [{"bpe_size": 400}, {"tokenizer": "openai-community/gpt2"}])
def test_transformers_loads_the_tokenizer_and_decodes_the_shards(corpus, vocabulary):
    corpus.dataset(vocabulary=vocabulary)
    corpus.build()
    tokenizer = AutoTokenizer.from_pretrained(corpus.version() / "vocabulary")
    samples = corpus.samples()
    rows = [samples[row["_key"]]["tokens.npy"] for row in corpus.show()]
    assert [tokenizer.decode(tokens[:-1]) for tokens in rows] == TEXTS
    assert rows[5][:-1].tolist() == tokenizer.encode(TEXTS[5])
    assert all(np.flatnonzero(tokens == tokenizer.eos_token_id).tolist() == [len(tokens) - 1] for tokens in rows)
    assert {tokens.dtype.name for tokens in rows} == {"uint16"}
    counts = json.loads((corpus.version() / "counts.json").read_text())["splits"]["train"]
    assert (counts["rows"], counts["samples"], counts["tokens"]) == (len(TEXTS), len(TEXTS), sum(map(len, rows)))
    assert len(energon(corpus.out / "web.yaml")) == len(TEXTS)


@pytest.mark.parametrize(("size", "dtype"), [(256, "uint8"), (65_536, "uint16"), (65_537, "int32")])
def test_tokens_take_the_narrowest_type(project, size, dtype):
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(size)}, "w0"))
    project.write("mine/tokenizer.json", tokenizer.to_str())
    project.write("data/a.jsonl", [{"text": f"w{size - 1}"}])
    project.dataset(vocabulary={"tokenizer": "./mine"})
    with pytest.raises(UserError, match="Set append_eos: false"):
        project.build()
    project.dataset(vocabulary={"tokenizer": "./mine/tokenizer.json", "append_eos": False})
    project.build()
    [sample] = project.samples().values()
    assert (sample["tokens.npy"].tolist(), sample["tokens.npy"].dtype.name) == ([size - 1], dtype)


@pytest.mark.parametrize("length", [3, 64, 100_000])
def test_packing_keeps_every_token_and_marks_the_documents(project, length):
    project.write("data/a.jsonl", docs("a", min(3000, 200 * length)))
    stages = {"vocabulary": {"bpe_size": 300}, "shards": {"pack": length}}
    project.dataset(compute={"memory": "1MB"}, **stages)
    project.build()
    documents = [row["tokens"] for row in project.show()]
    samples = list(project.samples().values())
    assert {sample["tokens.npy"].shape for sample in samples} == {(length,)}
    real = np.concatenate([sample["tokens.npy"][: sample["boundaries.npy"][-1]] for sample in samples])
    assert real.tolist() == [token for document in documents for token in document]
    marks = {n * length + mark for n, sample in enumerate(samples) for mark in sample["boundaries.npy"].tolist()}
    assert marks == {*range(0, len(real), length), *np.cumsum(list(map(len, documents))).tolist()}
    project.dataset(**stages)
    assert project.published() == project.published_from_nothing()


def test_megatron_reads_the_bin_and_idx(corpus):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    splits = {"train": 0.8, "val": 0.2}
    corpus.dataset(
        {"path": "data", "piece_size": "5kB"}, vocabulary={"bpe_size": 300}, splits=splits, export="megatron"
    )
    corpus.build()
    for split in splits:
        dataset = IndexedDataset(str(corpus.version() / "megatron" / split))
        expected = [row["tokens"] for row in corpus.show() if row["_split"] == split]
        assert [dataset[n].tolist() for n in range(len(dataset))] == expected
        assert dataset.document_indices.tolist() == list(range(len(expected) + 1))


def test_a_missing_file_of_megatron_lengths_is_named(tmp_path):
    lost = Blob("lost.lengths", 8)
    with pytest.raises(FileNotFoundError, match=r"lost\.lengths"):
        write_token_index(tmp_path / "train.idx", DiskFolder(str(tmp_path)), [lost], "uint16")


def test_the_tokens_are_stored_without_a_second_copy_of_the_text(corpus):
    corpus.dataset(vocabulary={"bpe_size": 300})
    outcomes = corpus.build()
    for piece, tokenized in outcomes["web/vocabulary"].results.items():
        assert tokenized.table().stream == outcomes["web/ingest"].results[piece].table().stream
