import re

from tokenizers import Tokenizer

from dj_tests.manual.following import run_commands, run_loader
from dj_tests.manual.pages import ROOT
from dj_tests.project import Project

PAGE = "docs/examples/fineweb.md"

END_OF_TEXT = 50256
EXPLANATIONS = ["tides", "yeast", "tree-rings", "primes", "tides", "locks", "winter", "rust"]


def last_part(url):
    return url.rpartition("/")[2]


def packed_pages(project, split):
    """Join a split's sequences without their padding, and cut the result after each end token."""
    pages = [[]]
    for sample in project.samples(split=split).values():
        assert len(sample["tokens.npy"]) == 128
        for token in sample["tokens.npy"][: sample["boundaries.npy"][-1]].tolist():
            if token == END_OF_TEXT:
                pages.append([])
            else:
                pages[-1].append(token)
    assert pages.pop() == []
    return pages


def test_the_guide_from_init_to_the_loader(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    web = Project(project.folder / "fineweb")
    run_commands(PAGE, "From a web crawl to pretraining tokens", capsys)

    archives = "".join(path.read_text(encoding="utf-8") for path in web.folder.glob("data/*/*.warc"))
    assert f"Their {archives.count('WARC-Type: response')} responses" in (ROOT / PAGE).read_text()
    rows_left = re.findall(r"(?m)^\| `(\w+)` \| (\d+) \|", (ROOT / PAGE).read_text())
    assert len(rows_left) == 6
    for stage, count in rows_left:
        assert len(web.show("--stage", stage)) == int(count)
    assert {last_part(row["url"]): row["_reason"] for row in web.show("--stage", "filter", "--rejected")} == {
        "bonus": "url_blocklist",
        "nebel": "language_id_score",
        "best": "gopher_repetition",
        "412": "gopher_quality",
        "about": "c4_quality",
        "catalogue": "fineweb_quality",
    }
    assert [row["url"] for row in web.show("--stage", "dedup", "--rejected")] == [
        "https://mirror.example.net/copy/tides"
    ]
    rows = web.show()
    assert [last_part(row["url"]) for row in rows] == EXPLANATIONS
    assert [row["dump"] for row in rows] == ["CC-MAIN-2000-01"] * 4 + ["CC-MAIN-2000-02"] * 4
    assert rows[0]["_split"] == rows[4]["_split"]
    assert {row["_split"] for row in rows} == {"train", "val"}
    for left_out in ("Sign in", "Cookie settings", "archive@example.org"):
        assert left_out in archives
        assert not any(left_out in row["text"] for row in rows)

    printed = run_commands(PAGE, "See what happened", capsys)
    assert "mask_emails: changed it" in printed

    printed = run_commands(PAGE, "Keep more pages", capsys)
    computed = re.findall(r"web/(\w+): \d+ computed", printed)
    assert computed[0] == "select_merge"
    assert not {"ingest", "filter", "annotate"} & set(computed)
    rows = web.show()
    scores = sorted(row["quality"] for row in web.show("--stage", "annotate"))
    assert sorted(row["quality"] for row in rows) == scores[-10:]

    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
    in_file_order = [tokenizer.encode(row["text"]).ids for row in rows if row["_split"] == "train"]
    assert sorted(packed_pages(web, "train")) == sorted(in_file_order)
    assert packed_pages(web, "train") != in_file_order

    run_commands(PAGE, "Load it", capsys)
    loaded = run_loader(PAGE)
    real_tokens = {
        tuple(sample["tokens.npy"]): sample["boundaries.npy"][-1] for sample in web.samples(split="train").values()
    }
    assert loaded["input_ids"].shape == (4, 128)
    for input_ids, labels in zip(loaded["input_ids"].tolist(), loaded["labels"].tolist(), strict=True):
        end = real_tokens[tuple(input_ids)]
        assert labels == input_ids[:end] + [-100] * (128 - end)
