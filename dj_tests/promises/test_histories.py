"""Whatever happened before, a run publishes what a run from nothing would, and accounts for every row."""

import csv
import gzip
import io
import json
import shutil
import tempfile
from functools import cache

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import dj_assets
from dj_tests import THOROUGH
from dj_tests.chat_templates import chat, template, write_tokenizer
from dj_tests.conversations import CALL_IN_SOURCE, PARTS, PLAIN
from dj_tests.embeddings import SMALL_MODEL, embed_by_length, embedding_with
from dj_tests.pictures import encode, picture, write_rows
from dj_tests.project import Project, click
from dj_tests.small_models import train_fasttext, train_kenlm, train_sentencepiece

WORDS = [f"word{n}" for n in range(60)]
TEXTS = ["short", "  padded   text  ", "naïve 日本語", *(" ".join(WORDS[start : start + 40]) for start in (0, 1, 20))]
ROWS = st.lists(st.sampled_from(TEXTS) | st.text("ab \n", min_size=1, max_size=30) | st.none(), max_size=8)
STEMS = st.sampled_from(["a", "b 1", "day_2", "day_10", "sub/a", "sub/é"])
KINDS = st.sampled_from([".jsonl", ".jsonl.gz", ".csv"])
FILTERS = ["normalize_whitespace", {"length": {"min_chars": 6}}, {"length": {"max_chars": 200}}, "mask_emails"]
FILTERS += [{"suffix": {"suffixes": [".jsonl", ".gz"]}}, {"remove_long_words": {"max_len": 6}}, "clean_html"]
FILTERS += [{"words_num": {"sentencepiece": "pieces.model", "min_num": 4}}]
DEDUPS = [None, "exact", "near", "lines", {"lines": {"unit": "paragraph", "against": "other"}}]
DEDUPS += [{"exact": {"per": "n", "keep": {"highest": "n"}}}, {"exact": {"field": "n"}}]
STEPS = [
    {"annotate": {"words": "words_num", "quality": "gopher_quality"}},
    {"select": {"by": "chars", "top": "60%"}},
    {"select": {"sample": 3, "per": "chars"}},
    {"map": {"chunk": {"max_chars": 100}}},
    {"map": {"template": {"text": "{chars}: {text}"}}},
    {"map": "history_maps:halves"},
    {"map": {"history_maps:sized": {"batch_size": 3}}},
    {"filter": [{"field": {"name": "chars", "min_value": 6}}]},
    {"dedup": "exact"},
    {"annotate": {"surprise": {"perplexity": {"kenlm": "words.arpa", "sentencepiece": "pieces.model"}}}},
    {"filter": [{"language_id_score": {"fasttext": "languages.bin", "min_score": 0.5}}, "expand_latex_macros"]},
    {"generate": {"model": "m", "prompt": "{text} ({chars})", "samples": 2, "min_yield": 0}},
    {"generate": {"model": "m", "prompt": "{text}", "explode": True, "into": "word", "retries": 1, "min_yield": 0}},
]
LAST_STEPS = [{"map": {"nest": {"into": "sizes", "fields": {"first": "chars"}}}}]
CHAT_STEPS = [
    {"select": {"by": "score", "pair": True}},
    {"filter": ["role_order", "empty_answers", "tool_calls", "turn_count"]},
    {"select": {"by": "score", "pair": True, "bottom": 1, "per": "n"}},
    {"filter": [{"normalize_whitespace": {"role": "assistant"}}, {"length": {"role": "assistant", "min_chars": 6}}]},
    {"annotate": {"answer_words": {"words_num": {"role": "chosen"}}}},
]
PHOTOS = st.lists(st.lists(st.sampled_from(["1", "1 small", "2", "2 small", "3", "cut"]), max_size=2), max_size=4)
PHOTO_STEPS = [
    {"filter": ["image_decodes", {"image_size": {"min_side": 100, "require": "any"}}]},
    {"dedup": "image"},
    {"filter": [{"resize_images": {"max_side": 256, "format": "webp"}}]},
    {"dedup": {"semantic": {"model": SMALL_MODEL, "field": "text"}}},
    {"dedup": {"image": {"match": "any"}}},
    {"dedup": {"semantic": {"model": SMALL_MODEL, "field": "text", "threshold": 0.97}}},
    {"annotate": {"sharpness": "image_blur"}},
    {"generate": {"model": "m", "prompt": "Say what", "images": True, "into": "seen", "min_yield": 0}},
]
MAPS = """
def as_chat(row):
    turns = [("user", f"Topic {len(row['text']) % 2}?"), ("assistant", row["text"])]
    messages = [{"role": role, "content": content} for role, content in turns]
    return {"messages": messages, "score": len(row["text"]) // 9, "n": int(row.get("n", 1))}

def halves(row):
    return [row | {"text": part} for part in row["text"].split("word20") if len(part) > 5]

def sized(frame):
    return frame.with_columns(size=frame.height)
"""
MODEL = """
import json
from dj_resources.models import LanguageModel, Reply

class Echo(LanguageModel):
    takes_images = True

    def __init__(self, model):
        self.name = model

    def identity(self):
        return "echo"

    def complete(self, requests, compute, deliver):
        for request in requests:
            words = request.messages[0].content.split()[-2:]
            fails = len(words[0]) > 2 * len(request.messages)  # Some lists come on a retry, and some never.
            text = json.dumps(words) if request.schema and not fails else f"{words} {request.sampling.seed}"
            deliver(request, Reply(text))
"""
CALL = {"from": "function_call", "value": '{"name": "mail", "arguments": {"to": "a@example.org"}}'}
CHATS = [
    {"instruction": "Mail  a@example.org", "input": "now", "output": "Sent"},
    {"conversations": [{"from": "human", "value": "Mail"}, CALL], "tools": '[{"name": "mail", "description": ""}]'},
    {"prompt": "Mail", "chosen": "Sent", "rejected": "Not  to a@example.org"},
    *(PLAIN, CALL_IN_SOURCE, PARTS),
]
MIXES = st.sampled_from([None, "dataset", "neighbours"])
CLICKS = st.lists(st.tuples(st.integers(0, 1), st.sampled_from(["", "1", "a", "ff"])), min_size=1, max_size=6)


def encoded(name, rows):
    """None stands for a line that cannot be read."""
    if name.endswith(".csv"):
        csv.writer(out := io.StringIO()).writerows([["text", "n"], *([text, 1] if text else "abc" for text in rows)])
        return out.getvalue()
    lines = "".join(json.dumps({"text": text}) + "\n" if text else "{broken\n" for text in rows).encode()
    return gzip.compress(lines, mtime=0) if name.endswith(".gz") else lines


@cache
def photo(name):
    if name == "cut":
        return photo("1")[:1000]
    return encode(picture(int(name[0]), (80, 60) if name.endswith("small") else (320, 240)))


@cache
def model_files(edition):
    texts = [TEXTS[3 + edition], "Always here, and passing."]
    pieces = train_sentencepiece(texts, 40 + 10 * edition)
    languages = train_fasttext({"en": texts, "de": TEXTS[: edition + 1]})
    return {"pieces.model": pieces, "words.arpa": train_kenlm(texts, pieces), "languages.bin": languages}


class History(RuleBasedStateMachine):
    steps = 0

    def __init__(self):
        super().__init__()
        self.measured = {"blend": ["other"]}
        self.project, self.files = Project(tempfile.mkdtemp()), {}
        self.source, self.top = {"path": "data", "max_unreadable": 1}, {}
        self.top["models"] = {"m": {"backend": "history_model:Echo", "model": "echo"}}
        self.web, self.vocabulary, self.weight = {}, {}, 1
        self.clicks = {}
        self.mixes = {"both": "neighbours", "clicks": "dataset"}
        self.open_steps = [*STEPS[1::2], STEPS[-1]]
        self.chat_steps = CHAT_STEPS[:2]
        self.project.write("history_maps.py", MAPS)
        self.project.write("history_model.py", MODEL)
        self.project.write("data/always.jsonl", [{"text": "Always here, and passing.", "n": 0}])
        self.project.write("other.jsonl", [{"text": text} for text in TEXTS[2:4]] + [{"text": "Grouped.", "n": 7}])
        self.project.write("exported_chats/m.jsonl", [PLAIN])
        self.chat_counts, self.pack = {}, {"pack": 64}
        self.write_chats_to_pack(0, [1, 9, 99])
        self.project.write("chat.jinja", template("chatml"))
        self.chat_vocabulary = {"tokenizer": write_tokenizer(self.project, "chatml"), "chat_template": "chat.jinja"}
        self.project.write("talks.jsonl", CHATS)
        self.project.write("clicks/0", click(1, [1], ["a"]))
        self.photo_counts, self.photo_steps = {}, PHOTO_STEPS[:4]
        self.write_photos(0, [["1"], ["cut"], ["1 small"], ["2", "3"]])
        self.write_models(0)

    def teardown(self):
        shutil.rmtree(self.project.folder)

    def some_file(self, data):
        return data.draw(st.sampled_from(sorted(self.files)))

    def write(self, name, rows):
        self.files[name] = rows
        self.project.write(f"data/{name}", encoded(name, rows))

    @rule(stem=STEMS, kind=KINDS, rows=ROWS)
    def add(self, stem, kind, rows):
        self.write(stem + kind, rows)

    @precondition(lambda self: self.files)
    @rule(data=st.data(), at=st.integers(0, 8), rows=ROWS)
    def edit(self, data, at, rows):
        old = self.files[name := self.some_file(data)]
        self.write(name, [*old[:at], *rows[:2], *old[at + 1 :]])

    @precondition(lambda self: self.files)
    @rule(data=st.data(), stem=st.none() | STEMS)
    def rename_or_delete(self, data, stem):
        rows = self.files.pop(name := self.some_file(data))
        self.project.delete(f"data/{name}")
        if stem:
            self.write(stem + name[name.index(".") :], rows)

    @rule(rows=st.lists(st.sampled_from(CHATS), min_size=1, max_size=4))
    def write_talks(self, rows):
        self.project.write("talks.jsonl", rows)

    @rule(number=st.integers(0, 2), rows=PHOTOS)
    def write_photos(self, number, rows):
        files = {"." * (3 * row + number + 1): list(map(photo, names)) for row, names in enumerate([["3"], *rows])}
        self.photo_counts[number] = len(files)
        write_rows(self.project, files, f"photos/{number}.jsonl")

    @rule(edition=st.integers(0, 1))
    def write_models(self, edition):
        for name, content in model_files(edition).items():
            self.project.write(name, content)

    @rule(steps=st.lists(st.sampled_from(PHOTO_STEPS), max_size=4))
    def change_photo_steps(self, steps):
        self.photo_steps = steps

    @rule(day=st.integers(0, 2), rows=CLICKS)
    def write_clicks(self, day, rows):
        self.project.write(f"clicks/{day}", "".join(click(label, [day], [value]) for label, value in rows))

    @rule(number=st.integers(0, 3), lengths=st.lists(st.integers(0, 60), max_size=8))
    def write_chats_to_pack(self, number, lengths):
        """The length 0 stands for a row that is no conversation."""
        rows = [chat("Q", "A" * length) if length else {"text": "Plain."} for length in [1, *lengths]]
        self.chat_counts[number] = len(rows)
        self.project.write(f"to_pack/{number}.jsonl", rows)

    @rule(style=st.sampled_from(["chatml", "mistral"]), length=st.sampled_from([40, 64]), seed=st.none() | st.just(1))
    def change_packs(self, style, length, seed):
        self.project.write("chat.jinja", template(style))
        self.pack |= {"pack": length, "shuffle_seed": seed}

    @rule(web=MIXES, both=MIXES, packs=MIXES, clicks=MIXES)
    def change_mixing(self, web, both, packs, clicks):
        self.mixes = {"web": web, "both": both, "packs": packs, "clicks": clicks}

    @rule(rules=st.lists(st.sampled_from(FILTERS), max_size=3), dedup=st.sampled_from(DEDUPS))
    def change_stages(self, rules, dedup):
        self.web |= {"filter": rules, "dedup": dedup}

    @rule(vocabulary=st.sampled_from([{}, {"min_count": 2}, {"modulus": 7}, {"standardize": True, "buckets": 3}]))
    def change_vocabulary(self, vocabulary):
        self.vocabulary = vocabulary

    @rule(steps=st.lists(st.sampled_from(STEPS), max_size=4))
    def change_steps(self, steps):
        self.open_steps = steps

    @rule(steps=st.lists(st.sampled_from(CHAT_STEPS), max_size=3))
    def change_chat_steps(self, steps):
        self.chat_steps = steps

    @rule(most=st.integers(1, 2))
    def filter_clicks(self, most):
        self.project.write("clicks/always", click(1, [0], ["a"]))
        self.clicks = {"filter": [{"field": {"name": "I1", "max_value": most - 1}}]}

    @rule(name=st.sampled_from(["a", "z"]), rows=st.lists(st.sampled_from(CHATS), min_size=1, max_size=4))
    def write_chats(self, name, rows):
        self.project.write(f"exported_chats/{name}.jsonl", rows)

    @rule(subset=st.sampled_from([None, ["0%", "100%"]]), unit=st.sampled_from(["samples", "bytes"]))
    def change_need_for_index(self, subset, unit):
        self.measured = {"blend": ["other"], "subset": subset, "weigh_by": unit}

    @rule(weight=st.integers(1, 3), seed=st.none() | st.integers(0, 1), most=st.none() | st.just(2))
    def change_output(self, weight, seed, most):
        self.weight, self.web["shards"] = weight, {"shuffle_seed": seed, "max_samples": most}

    @rule(
        partitions=st.sampled_from([1, 3, 8]),
        size=st.sampled_from([150, 400, "64MB"]),
        by=st.sampled_from([None, "folder"]),
    )
    def change_pieces(self, partitions, size, by):
        self.top["partitions"], self.source["piece_size"], self.web["partition_by"] = partitions, size, by

    @rule(spread=st.booleans())
    def change_merges(self, spread):
        self.top["spread_merges"] = spread

    @rule(workers=st.sampled_from([1, 2, 64]), memory=st.sampled_from(["1MB", "2GB"]), compress=st.booleans())
    def change_compute(self, workers, memory, compress):
        self.top["compute"] = {"workers": workers, "memory": memory, "compress": compress}

    @rule()
    def collect(self):
        assert self.project.cli("gc", "--delete", "--keep", 1).code == 0
        assert self.project.computed() == {}

    def write_recipe(self, **settings):
        datasets = {
            "web": {"source": self.source, **self.web},
            "other": {"source": "other.jsonl", "shards": {"index": "auto"}},
            "talks": {"source": "talks.jsonl", "filter": ["normalize_whitespace", "mask_emails"], "dedup": "exact"},
            "open": {"from": "web", "steps": [{"annotate": {"chars": "length"}}, *self.open_steps, *LAST_STEPS]},
            "graded": {
                "from": ["web", "other"],
                "steps": [{"map": "history_maps:as_chat"}, *self.chat_steps],
                "shards": False,
            },
            "feeder": {"from": "web", "filter": "normalize_whitespace", "shards": False},
            "chats": {"from": ["graded", "other"]},
            "both": {"from": ["feeder", "other"], "dedup": "exact", "shards": {"group_by": "n"}},
            "photos": {"source": "photos/*.jsonl", "steps": self.photo_steps},
            "packs": {"source": "to_pack", "vocabulary": self.chat_vocabulary, "shards": self.pack},
            "clicks": {"source": {"path": "clicks", "format": "criteo"}, "vocabulary": self.vocabulary} | self.clicks,
        }
        for name, mix in self.mixes.items():
            datasets[name]["shards"] = datasets[name].get("shards", {}) | {"mix": mix}
        blends = {"mix": {"train": {"blend": [{"dataset": "web", "weight": self.weight}, {"dataset": "other"}]}}}
        datasets["exported_chats"] = {"source": "exported_chats", "export": ["parquet", "jsonl"]}
        blends["chat_rows"] = {"train": {"blend_epochized": ["exported_chats"]}, "export": "parquet"}
        blends["measured"] = {"train": self.measured}
        blends["grouped"] = {"train": {"dataset": "both", "group": 7}}
        self.project.recipe(datasets, blends=blends, **self.top | settings)

    @invariant()
    def publishes_as_from_nothing(self):
        History.steps += 1
        self.write_recipe()
        self.project.build()
        kept, aside = self.project.show(), self.project.show("--rejected")
        places = {(row["_file"], row["_line"]) for row in (*kept, *aside)}
        assert len(places) == len(kept) + len(aside) == 1 + sum(map(len, self.files.values()))
        open_rows = [*self.project.show(name="open"), *self.project.show("--rejected", name="open")]
        assert {(row["_file"], row["_line"]) for row in open_rows} == {(row["_file"], row["_line"]) for row in kept}
        graded = [*self.project.show(name="graded"), *self.project.show("--rejected", name="graded")]
        assert len({row["_key"] for row in graded}) == len(graded) == len(kept) + 3
        photos = [*self.project.show(name="photos"), *self.project.show("--rejected", name="photos")]
        assert len({row["_key"] for row in photos}) == len(photos) == sum(self.photo_counts.values())
        assert sorted(self.project.samples()) == sorted(row["_key"] for row in kept)
        packed = [key for pack in self.project.samples("packs").values() for key in pack["json"]["keys"]]
        assert sorted(packed) == sorted(row["_key"] for row in self.project.show(name="packs"))
        assert len(packed) + len(self.project.show("--rejected", name="packs")) == sum(self.chat_counts.values())
        self.write_recipe(compute={})
        read_keys = dj_assets.read(self.project.path, "web").select("_key").collect().to_series()
        assert read_keys.to_list() == [row["_key"] for row in kept]
        assert self.project.published() == self.project.published_from_nothing()


def test_any_history_of_files_and_settings():
    examples, steps = (50, 25) if THOROUGH else (3, 8)
    effort = settings(
        max_examples=examples,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    with embedding_with(embed_by_length):
        run_state_machine_as_test(seed(9)(History), settings=effort)
    print(f"{History.steps} steps")
    assert History.steps >= (1000 if THOROUGH else 20)
