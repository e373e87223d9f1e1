# Put your own here, or in an overlay. Jobs share no disk, so the sources and the output have to be in buckets.
output: gs://my-output/dj-assets
partitions: 64
spread_merges: true    # a merge is shared among the partitions' Jobs
compute: {memory: 8GB}    # within the Jobs' memory in dagster.yaml, with a quarter to spare

datasets:
  web:
    source: "gs://my-sources/web/**/*.jsonl.gz"
    filter: [normalize_whitespace, length: {min_chars: 200}, gopher_quality]
    dedup: near
    splits: {train: 0.98, val: 0.02}
