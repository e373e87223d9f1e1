"""Runs operators one by one. The argument is a JSON file that lists [name, settings, source, target] for each."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import datasets
import pyarrow as pa
from data_juicer.core.data import NestedDataset
from data_juicer.ops import load_ops
from data_juicer.ops.common.helper_func import UnionFind
from data_juicer.ops.deduplicator import ray_bts_minhash_deduplicator


def without_a_cluster(operator, rows):
    """The operator's own signatures and bands, with one union-find here in place of its Ray actors."""
    pairs = []
    operator.union_find_parallel_num = 1
    operator.union_find_list = [SimpleNamespace(add_key_value_pairs=SimpleNamespace(remote=pairs.extend))]
    operator.empty_hash_table_id = 0
    ray_bts_minhash_deduplicator.ray = SimpleNamespace(get=lambda references: None)
    operator.calc_minhash(pa.array([row["text"] for row in rows]), range(len(rows)))
    clusters = UnionFind()
    first_by_band = {}
    for band, number in pairs:
        clusters.union(first_by_band.setdefault(band, number), number)
    return [row for number, row in enumerate(rows) if clusters.find(number) == number]


datasets.disable_caching()
for name, settings, source, target in json.loads(Path(sys.argv[1]).read_text()):
    rows = [json.loads(line) for line in Path(source).read_bytes().splitlines()]
    [operator] = load_ops([{name: settings | {"num_proc": 1, "auto_op_parallelism": False}}])
    if name.startswith("ray_"):
        kept = without_a_cluster(operator, rows)
    else:
        kept = operator.run(NestedDataset(datasets.Dataset.from_list(rows))).to_list()
    Path(target).write_text("".join(json.dumps(row) + "\n" for row in kept))
