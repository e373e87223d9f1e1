"""What is redone when a large file is edited, as docs/internals/reruns.md describes it."""

import pytest

from dj_tests.project import docs


def rows_with_ids(label, count):
    return [{"id": f"{label}{number}", **row} for number, row in enumerate(docs(label, count))]


@pytest.mark.parametrize("settings", [{}, {"id": "id"}])
def test_a_line_at_the_top_redoes_every_piece_and_asks_the_model_only_about_itself(project, model, settings):
    rows = rows_with_ids("old", 60)
    project.write("data/big.jsonl", rows)
    source = {"path": "data", "piece_size": "1kB", **settings}
    web = {"source": source, "qa": {"model": "m"}, "filter": ["normalize_whitespace"]}
    project.recipe({"web": web}, models={"m": model.settings})
    project.build()
    requests = len(model.passages)

    # The line is longer than any other, so the end of every range moves past at least one line.
    new_row = {"id": "new", "text": "A document at the top. " * 8}
    project.write("data/big.jsonl", [new_row, *rows])
    outcomes = project.build()
    for step in ("ingest", "qa", "filter", "shards"):
        outcome = outcomes[f"web/{step}"]
        assert len(outcome.computed) == len(outcome.results) > 4
    assert len(model.passages) == requests + 1


def test_a_line_at_the_end_or_an_edit_of_the_same_length_redoes_one_piece(project):
    rows = docs("old", 300)
    project.write("data/big.jsonl", rows)
    project.dataset({"path": "data", "piece_size": "2kB"})
    project.build()
    for edited in (docs("new", 1) + rows[1:], docs("new", 1) + rows[1:] + docs("end", 1)):
        project.write("data/big.jsonl", edited)
        computed = project.computed()
        assert (computed["web/ingest"], computed["web/shards"]) == (1, 1)
