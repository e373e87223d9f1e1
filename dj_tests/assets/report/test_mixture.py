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
