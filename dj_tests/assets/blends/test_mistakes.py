"""What `check` refuses in a blend, with no data."""

import pytest

DATASETS = """\
datasets:
  a: {source: {path: a, id: id}, splits: {train: 0.9, val: 0.1}}
  b: {source: {path: b, id: id}, splits: {val: 10%, train: rest}}
  whole: {source: {path: c, id: id}}
  no_id: {source: d, splits: {train: 0.9, val: 0.1}}
  bare: {from: a, shards: {index: false}}
  packed: {from: a, vocabulary: {bpe_size: 300}, shards: {pack: 8}}
blends:
  even: {train: {blend: [a, b]}}
  mix:
    train:
"""
JOINER = "\njoiner: my.samples:Pair"
MISTAKES = [
    (
        "blend:\n- a\n- {dataset: b, weight: -1}",
        14,
        'blend[1].weight: found "-1". Write a value that is greater than 0',
    ),
    ("blend_epochized:\n- {dataset: b, repetitions: 0}", 13, "repetitions: found"),
    ("blend:\n- a\n- b\n- {dataset: a, weight: 2}", 15, 'blend[2]: "a" is named twice'),
    ("blend:\n- a\n- blend: [b, mix]", 10, "it is made from itself: mix → mix"),
    ("blend:\n- a\n- wholle", 14, 'no dataset is called "wholle". Did you mean "whole"?'),
    ("dataset: /data/coco", 12, "For one that was prepared elsewhere, write path."),
    ("path: https://example.org/coco", 12, "Energon cannot read https://"),
    ("blend: {a: 4, b: 1}", 11, "list the members, as blend: [{dataset: web, weight: 4}, books]"),
    ("blend:\n- a: 4", 13, "blend[0]: write a name, or one of dataset, path"),
    ("dataset: a\n<splits: {val: a}", 13, "Remove this level."),
    ("dataset: a\nexclude: bad.txt", 13, "or {file: bad.txt} for a list"),
    ("blend: [a, b]\nbudget: 10B", 13, "say what it counts, as {tokens: 10B}"),
    ("blend: []", 11, "give one of dataset, path, join, blend and blend_epochized"),
    ("dataset: a\npath: b", 11, "give one of dataset, path"),
    ("blend:\n- {dataset: a, repetitions: 2}", 13, "repetitions: this is for a member of blend_epochized"),
    ("blend_epochized:\n- {dataset: a, weight: 2}", 13, "weight: this is for a member of blend,"),
    ("blend_epochized:\n- a\n- even", 14, "blend_epochized[1]: Energon cannot nest"),
    ("blend:\n- a\n- {blend: [a, b], budget: {samples: 5}}", 14, "blend[1]: Energon cannot nest"),
    ("blend_epochized: [a]\ntemperature: 2", 13, "temperature: this goes beside blend, and not beside blend_epochized"),
    ("blend: [a, b]\nsubset: [0, 10]", 13, "train.subset: sample numbers are for one dataset or join"),
    ("dataset: even\nsubset: [0, end]", 13, "train.subset: sample numbers are for one dataset or join"),
    ("dataset: a\nsubset: [10, 50%]", 13, "write two sample numbers or two percentages"),
    ("dataset: a\nsubset: [0.2, 0.8]", 13, "write two sample numbers or two percentages"),
    ("dataset: a\nsubset: [80%, 20%]", 13, "nothing lies from 80% up to 20%"),
    ("dataset: a\nsubset: {range: [0%, 120%]}", 13, "120% is more than all of it"),
    ("dataset: a\nshuffle_over_epochs_multiplier: 0", 13, "write a number of epochs"),
    ("dataset: even\nexclude: [x]", 13, "exclude: this is for one dataset"),
    ("dataset: a\nsplit_config: few.yaml", 13, "List what to leave out under exclude."),
    ("dataset: bare\nexclude: [x]", 13, "Remove its shards.index: false, or make that auto."),
    ("dataset: a\naux: {more: b}", 13, 'Set shards.crude: true in "a".'),
    ("dataset: a\naux: {more: pictures}", 13, 'For a prepared folder, write "./pictures".'),
    ("blend: [a, b]\nbudget: {tokens: lots}", 13, 'found "lots". Write a number such as'),
    ("blend: [a, b]\nbudget: {max_repetitions: 4}", 13, "give one of tokens, bytes and samples"),
    ("blend: [a, b]\nweigh_by: token", 13, 'Did you mean "tokens"?'),
    ("join: [a, b]", 11, "name what makes one sample of the joined ones"),
    ("join: [a, b]\njoiner: samples.py:Pair", 13, "name one class or function as the trainer imports it"),
    ("join: [a]" + JOINER, 12, "a join needs at least two members"),
    ("join:\n  x: a\n  y: whole" + JOINER, 14, 'join.y: "a" and "whole" have different splits'),
    ("join:\n- a\n- no_id" + JOINER, 14, 'join[1]: a join matches samples by id, and "no_id" has none'),
    ("join:\n- a\n- even" + JOINER, 14, 'Energon joins datasets, and "even" is a blend'),
    ("join:\n- a\n- packed" + JOINER, 14, 'a sample of "packed" is not one row'),
    ("join:\n- {dataset: a, nonmatch: skip}\n- b" + JOINER, 13, "the first member decides which keys there are"),
    ("join:\n- a\n- {dataset: b, subset: [0, 5]}" + JOINER, 14, "Energon ignores this inside a join. Put it beside"),
    ("join:\n- a\n- {dataset: b, nonmatch: null}" + JOINER, 14, "nonmatch: this is empty"),
    ("dataset: a\n<blend: [a]", 13, "mix.blend: this belongs inside a split"),
    ("dataset: a\n<exprot: [jsonl]", 13, 'Did you mean "export"?'),
    ("dataset: a\n<export: csv", 13, 'no choice is called "csv"'),
    ("dataset: a\n<export: megatron", 13, "Give it export: megatron too."),
    ("dataset: packed\n<export: jsonl", 13, 'a sample of "packed" is not one row'),
    ("path: ./theirs\n<export: parquet", 13, "./theirs is not that"),
    ("dataset: a\n<export: {formats: megatron, seed: 1}", 13, "this is for jsonl and parquet"),
]


def check(project, train):
    """A line that starts with `<` is a key of the blend itself."""
    lines = (f"    {line[1:]}" if line[0] == "<" else f"      {line}" for line in train.splitlines())
    project.write("recipe.yaml", DATASETS + "\n".join(lines))
    return project.cli("check")


@pytest.mark.parametrize(("train", "line", "message"), MISTAKES)
def test_a_mistake_is_reported_with_its_line(project, train, line, message):
    said = check(project, train)
    assert said.code == 2
    assert any(each.startswith(f"{project.path}:{line}: ") and message in each for each in said.err.splitlines()), (
        said.err
    )


@pytest.mark.parametrize(
    "train",
    [
        "blend: [{dataset: a, subset: [0, 5]}, {dataset: a, subset: [5, 9]}, {dataset: a, split_part: val}]",
        "blend: [a, even]",
        "join: [a, b]" + JOINER,
        "join: [a, {dataset: whole, split_part: train}]" + JOINER,
        "{dataset: a, weight: 3}",
        "path: msc://nowhere/reachable",
    ],
)
def test_what_looks_like_a_mistake_and_is_none_passes(project, train):
    assert check(project, train).code == 0
