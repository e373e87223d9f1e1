from dj_tests.assets.report.reading import report


def datasets(project):
    """With one token for each byte, and no end token: 40 rows of 10 tokens, and 10 rows of 90."""
    project.write("a.jsonl", [{"id": n, "text": f"{n:010}"} for n in range(40)])
    project.write("b.jsonl", [{"id": n, "text": f"{n:090}"} for n in range(10)])
    vocabulary = {"bpe_size": 257, "append_eos": False}
    return {name: {"source": {"path": f"{name}.jsonl", "id": "id"}, "vocabulary": vocabulary} for name in "ab"}


def test_weights_become_shares_of_samples_and_of_tokens(project):
    members = [{"dataset": "a", "weight": 3}, {"dataset": "b", "weight": 1}]
    project.recipe(datasets(project), blends={"mix": {"train": {"blend": members}}})
    project.build()
    rows = report(project).at("at-mix-split-train").rows
    assert [row[:5] + row[-1:] for row in rows] == [
        ["a", "train", "40", "75.0%", "25.0%", "1"],
        ["b", "train", "10", "25.0%", "75.0%", "1.33"],
    ]
    project.write("b.jsonl", [{"id": 0, "text": "changed"}])
    assert not report(project).has("at-mix-split-train")


def test_nested_epochized_and_joined_members_are_shown_as_they_are_drawn(project):
    even = {"blend": ["a", "b"], "weigh_by": "tokens"}
    join = {"join": ["a", {"dataset": "b", "nonmatch": "skip"}], "joiner": "trainer:Pair"}
    blends = {
        "even": {"train": even},
        "nested": {"train": {"blend": ["even", {"dataset": "b", "subset": [0, 5]}]}},
        "epoch": {"train": {"blend_epochized": ["a", {"dataset": "b", "repetitions": 2.5}]}},
        "joined": {"train": join},
    }
    project.recipe(datasets(project), blends=blends)
    project.build()
    page = report(project)
    even, nested, epoch, joined = (page.at(f"at-{name}-split-train") for name in blends)
    assert [row[3:5] for row in even.rows] == [["90.0%", "50.0%"], ["10.0%", "50.0%"]]
    assert [row[2:4] for row in nested.rows] == [["40", "45.0%"], ["10", "5.0%"], ["5", "50.0%"]]
    assert "65 samples an epoch" in epoch.text
    assert [(row[3], row[-1]) for row in epoch.rows] == [("61.5%", "1"), ("38.5%", "2.5")]
    assert joined.rows[0][:4] == ["a + b 30 skipped for lack of b", "train", "10", "100%"]
