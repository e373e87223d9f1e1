# yaml-language-server: $schema=recipe.schema.json
# From web archives to packed tokens for pretraining, in the way of FineWeb and FineWeb-Edu.
# Try it:  dj-assets run recipe.yaml
# It needs the `html` extra, and the first run downloads GPT-2's tokenizer.
output: ${OUT:-out}

datasets:
  web:
    source:
      # For a copy of Common Crawl: "/mnt/crawl-data/*/segments/*/warc/*.warc.gz"
      path: data
      # Each page gets the field `dump`, which is the name of its crawl's folder.
      path_fields: {dump: 'CC-MAIN-\d{4}-\d\d'}
      # trafilatura extracts the main text, and leaves out what it is unsure of.
      html: {favor: precision}

    steps:
      # FineWeb's rules, in its order. `dj-assets report` shows what each one dropped.
      - filter:
          - url_blocklist: {file: blocked_sites.txt}
          - language_id_score: {lang: en, min_score: 0.65}
          - gopher_repetition
          - gopher_quality
          - c4_quality: {terminal_punctuation: false}
          - fineweb_quality

      # MinHash within each crawl. Remove `per` to compare all crawls with one another.
      - dedup: {near: {per: dump}}

      - filter: [mask_emails, mask_ips]
        name: mask

      # The score stays with each page, so another share below scores nothing again.
      - annotate:
          # A rough measure that needs no model. It is in quality.py.
          quality: quality:explanatory_share
          # For FineWeb-Edu's classifier, write this line instead:
          # quality: {classifier: {model: HuggingFaceFW/fineweb-edu-classifier}}

      - select: {by: quality, top: 60%}

    # The sample is tiny. For a real crawl, 0.1% is plenty.
    splits: {train: rest, val: 10%}

    vocabulary: {tokenizer: openai-community/gpt2}

    shards:
      pack: 128  # Set this to your model's context length, such as 2048.
      mix: dataset  # Shuffles the pages of all crawls together, into full shards.
      max_bytes: 500MB
