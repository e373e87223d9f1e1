# Uses every stage, and every kind of setting that reaches a fingerprint. released_project.py writes its inputs.
partitions: 2
models:
  served: {url: "${MODEL_URL}", model: scripted}
  canned: {backend: "released_plugins:Canned", model: first, options: {score: 5}}
datasets:
  web:
    source:
      path: [data/web, data/crawl.wet]
      exclude: "*.tmp"
      keep_fields: [url, stars, topic]
      max_unreadable: 0.5
      piece_size: 2KB
      pack_under: 1KB
    dedup: {exact: {ignore: "[0-9]+", lowercase: true, strip: true}}
    splits: {test: {files: "held_out.*"}, val: 30%, train: rest}
    shards: {max_samples: 8, max_bytes: 1MB, shuffle_seed: 3}
    export: [jsonl, parquet]
    checks: {max_shrink: 0.9, blocking: [empty_splits]}
  filtered:
    from: web
    filter:
      - fix_unicode: {normalization: NFKC}
      - clean_links: {repl: LINK, pattern: "ftp://\\S+"}
      - mask_emails: {repl: MAIL}
      - clean_email: {repl: ADDRESS}
      - mask_ips: {repl: HOST}
      - mask_phones: {repl: NUMBER}
      - punctuation_normalization: {also: {"•": "-"}}
      - whitespace_normalization
      - normalize_whitespace
      - released_plugins:rename: {old: mill, new: barn}
      - length: {min_chars: 20, max_chars: 5000}
      - text_length: {min_len: 21, max_len: 4000}
      - alphanumeric: {min_ratio: 0.3, max_ratio: 0.99}
      - special_characters: {min_ratio: 0.01, max_ratio: 0.6}
      - average_line_length: {min_len: 5, max_len: 900}
      - maximum_line_length: {min_len: 6, max_len: 950}
      - character_repetition: {rep_len: 6, max_ratio: 0.7}
      - word_repetition: {rep_len: 3, max_ratio: 0.8, split: spaces}
      - words_num: {min_num: 4, max_num: 900, split: spaces}
      - flagged_words: {file: lists/flagged.json, lang: en, max_ratio: 0.02}
      - stopwords: {file: [lists/stop.txt], min_ratio: 0.01}
      - url_blocklist: {file: lists/sites.txt, field: url}
      - decontaminate: {against: [lists/exam.jsonl], fields: [question], ngram: 7, shortest: 5, max_overlap: 0.1}
      - field: {name: stars, min_value: 1, max_value: 50, keep_missing: true}
      - field: {name: topic, one_of: [river, town], none_of: [sport], matches: "^[a-z]", keep_missing: true}
      - language_id_score: {lang: [en, de], min_score: 0.3}
      - gopher_quality: {min_words: 5, min_word_length: 2, min_alphabetic_words: 0.4, min_stop_words: 1, stop_words: [the, in]}
      - gopher_repetition: {max_repeated_lines: 0.6, max_top_ngram_chars: {2: 0.6, 3: 0.7, 4: 0.8}, max_repeated_ngram_chars: {5: 0.5}}
      - fineweb_quality: {short_line_chars: 10, min_punctuated_lines: 0.1, max_newlines_per_word: 0.5}
      - c4_quality: {terminal_punctuation: false, line_words: 2, longest_word: 80, min_sentences: 1}
      - released_plugins:lacks: {word: casino}
      - released_plugins:vowel_share: {min_value: 0.1}
      - released_plugins:Commas: {max_commas: 9, marks: [",", ";"]}
    dedup: {near: {unit: character, ngram: 7, threshold: 0.9, permutations: 64, against: reviews}}
    shards: {index: false}
  reviews:
    source: {path: data/reviews.csv, format: csv, encoding: windows-1252, delimiter: ";", header: [code, title, body], quotes: false, id: code, text: [title, body]}
    dedup: {simhash: {unit: clause, ngram: 1, distance: 2, blocks: 4, lowercase: false}}
    export: {file: exported/reviews.jsonl, shard_size: 200}
  answers:
    source: {path: data/answers.json, records: data.rows, id: code, text: answer.body}
    dedup: {near: {bands: 3, rows: 2, ngram: 2, ignore: "!"}}
    export: {file: exported/answers.parquet}
  chats:
    source: {path: data/chats, chat: true, ready: _SUCCESS}
    partition_by: folder
    filter: [normalize_whitespace]
    shards: {index: false}
  sayings:
    source: {path: data/sayings, format: "released_plugins:read_sayings"}
    partition_by: file
    qa: {model: canned, pairs: 1}
    shards: {index: false}
  photos:
    source: {path: data/photos.jsonl, media: [picture], media_folder: data/pictures}
    shards: {crude: true}
  tars:
    source: {path: data/samples.tar, id: __key__}
    shards: {index: false}
  pairs:
    from: reviews
    qa: {model: served, pairs: 1, passage_tokens: 64, prompt: "Write {pairs} about this.\n\n{text}", system: Be brief., format: text, max_tokens: 50, temperature: 0.5, seed: 7, parameters: {top_p: 0.9}, min_yield: 0.1}
    filter:
      - grounded: {min_support: 0.5, keep_references: true}
      - judge: {model: canned, prompt: "Rate {question} {answer} {passage}", max_tokens: 8, parameters: {top_k: 3}, min_score: 3}
      - judge: {model: canned}
    shards: {index: false}
  pool:
    from: [reviews, answers]
    qa: {model: served}
    shards: {index: false}
  bpe:
    from: reviews
    vocabulary: {bpe_size: 270, min_count: 2}
    export: megatron
    shards: {index: false}
  same_bpe:
    from: answers
    vocabulary: {from: bpe, append_eos: false}
    export: megatron
    shards: {index: false}
  tokenized:
    source: {path: data/lines.txt, format: lines}
    vocabulary: {tokenizer: ./lists/tokenizer.json, append_eos: false}
    shards: {pack: 4, index: false}
  arrays:
    source: {path: data/arrays.arrow, arrays: [tokens]}
    shards: {rows_per_sample: 2, index: false}
  clicks:
    source: {path: "data/day_*", format: criteo}
    partition_by: "day_(\\d)"
    splits: {val: {files: day_1}, train: rest}
    vocabulary: {modulus: 97, unknown: -1, fit: [train, val], max_size: 3}
    export: tsv
    shards: {index: false}
  sales:
    source: {path: data/sales.parquet, label: bought, numeric: [price], categorical: [city]}
    vocabulary: {keep_ids: true, min_count: 2, log_numeric: false}
    shards: {index: false}
  frozen_sales:
    source: {path: data/sales.parquet, label: bought, numeric: [price], categorical: [city]}
    vocabulary: {from: ./lists/frozen}
    shards: {index: false}
blends:
  text:
    train:
      weigh_by: bytes
      temperature: 2
      blend:
        - {dataset: web, weight: 3, subset: [0%, 80%], subflavors: {origin: web}, shuffle_over_epochs_multiplier: 2}
        - {dataset: reviews, exclude: {names: [r1], file: lists/takedowns.txt}}
        - {weight: 0.5, blend: [answers, {dataset: web, split_part: val, subset: [0, 2]}]}
    val: web
    export: {formats: [jsonl, parquet], seed: 5, samples: 12}
  tokens:
    train: {blend: [{dataset: bpe, weight: 2}, same_bpe], budget: {tokens: 300, max_repetitions: 4}}
    export: megatron
  epochs:
    train:
      blend_epochized:
        - {dataset: reviews, repetitions: 1.5, tokens: 1k}
        - {dataset: answers, dataset_config: lists/dataset.yaml}
  joined:
    train:
      join: {question: reviews, answer: {dataset: answers, nonmatch: skip}}
      joiner: trainer.samples:Pair
  nested:
    mixed_types: true
    train:
      blend:
        - {dataset: text, weight: 2}
        - {path: outside/prepared, split_config: other_split.yaml}
        - {path: outside/mix.yaml, weight: 0.25}
        - {dataset: photos, aux: {texts: reviews, files: "filesystem://./data/pictures"}}
