# yaml-language-server: $schema=recipe.schema.json
# Try it:  dj-assets run recipe.yaml
# Then edit a file under data/, or a setting here, and see `dj-assets status recipe.yaml`.
output: ${OUT:-out}

models:
  # The first run downloads this model, and two for the `supported` filter: 1.6 GB in all.
  small: {local: HuggingFaceTB/SmolLM2-360M-Instruct}
  # large: {url: "http://localhost:8000/v1", model: Qwen2.5-72B-Instruct, api_key_env: LLM_KEY}

datasets:
  notes:
    source: {path: "data/notes/*.jsonl", text: text, id: id}
    filter:
      - normalize_whitespace
      - length: {min_chars: 100}
    dedup: exact
    splits: {val: {files: held_out.jsonl}, train: rest}
    shards: {index: auto}  # Writes index.sqlite only if a blend needs it.

  notes_qa:
    from: notes
    qa: {model: small, pairs: 2}
    filter: [supported]  # Drops answers that the model made up.
    shards: {index: auto}

  clicks:
    source: {path: "data/clicks/day_*", format: criteo}
    splits: {val: {files: day_2}, train: rest}
    vocabulary: {modulus: 5000}
    shards: {rows_per_sample: 16, index: auto}

blends:
  mix:
    train:
      blend:
        - {dataset: notes, weight: 4}
        - {dataset: notes_qa, weight: 1}
    val: {dataset: notes}
