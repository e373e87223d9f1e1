# yaml-language-server: $schema=recipe.schema.json
# From click logs by day to blocks of ids, for a recommender such as DLRM.
# Try it:  dj-assets run recipe.yaml
# Then copy incoming/day_3 into data/, make it the day that is held out, and run it again.
output: ${OUT:-out}

datasets:
  clicks:
    # Each line has a label, 13 counts and 26 hashed categories. The files may be compressed, as in day_0.gz.
    source: {path: "data/day_*", format: criteo}

    # Dagster's UI and `dj-assets status` then go by days.
    partition_by: 'day_\d+'

    # The latest day is held out, so the model is judged on the future. Give the file's ending too, if it has one.
    splits:
      val: {files: day_2}
      train: rest

    # Each categorical column gets a vocabulary from `train`, and each count x becomes log(max(x, 0) + 1).
    vocabulary:
      modulus: 10000000  # Values are taken modulo this, which bounds each embedding table.
      keep_ids: true  # Published values keep their ids, so a trained table only has to grow.

    shards:
      rows_per_sample: 16  # Each sample is a block of rows. Set this to your batch size, such as 4096.
      shuffle_seed: 1  # Shuffles within each piece of a day, so that old days keep their shards.

    # Nothing is published if over 1% of all lines are unreadable, or over 10% of all values have no id.
    checks:
      max_rejected_share: 0.01
      max_unknown_rate: 0.1
      blocking: [rejected_share, unknown_rate, empty_splits]
