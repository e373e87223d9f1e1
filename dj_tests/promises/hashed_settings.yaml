# What `Settings.dump` gives, which stored fingerprints are made from. test_hashed_settings.py reads it.
# Add an entry for a new rule. A change to an existing one makes users' results stale, so make it only together with a
# new `version` of that rule or step.
rules:
  alphanumeric:
    dump: {min_ratio: 0.25, max_ratio: null}
    thresholds: [max_ratio, min_ratio]
  answerable:
    dump: {model: distilbert/distilbert-base-cased-distilled-squad, revision: null, tokens: 384, min_agreement: 0.5}
    thresholds: [min_agreement]
  average_line_length:
    dump: {min_len: 10, max_len: null}
    thresholds: [max_len, min_len]
  c4_quality:
    dump: {terminal_punctuation: true, line_words: 3, longest_word: 1000, min_sentences: 5, max_lorem_ipsum: 0, max_curly_brackets: 0}
    thresholds: [max_curly_brackets, max_lorem_ipsum, min_sentences]
  character_repetition:
    dump: {min_ratio: 0, max_ratio: 0.5, rep_len: 10}
    thresholds: [max_ratio, min_ratio]
  classifier:
    given: {model: some/model}
    dump: {model: some/model, revision: null, tokens: 512, label: null, min_score: 0.5, max_score: null}
    thresholds: [max_score, min_score]
  clean_copyright:
    dump: {}
  clean_email:
    dump: {repl: '', pattern: null}
  clean_html:
    dump: {}
  clean_ip:
    dump: {repl: '', pattern: null}
  clean_links:
    dump: {repl: '', pattern: null}
  decontaminate:
    given: {against: exam.txt}
    dump:
      against: [exam.txt]
      fields: []
      ngram: 13
      shortest: 8
      max_overlap: 0
      encoding: null
    thresholds: [max_overlap]
  empty_answers:
    dump: {}
    thresholds: []
  expand_latex_macros:
    dump: {}
  field:
    given: {name: stars}
    dump:
      field: stars
      min_value: null
      max_value: null
      one_of: []
      none_of: []
      matches: null
      keep_missing: false
    thresholds: [keep_missing, matches, max_value, min_value, none_of, not_matches, one_of]
  fineweb_quality:
    dump: {min_punctuated_lines: 0.12, max_short_lines: 0.67, short_line_chars: 30, max_repeated_line_chars: 0.01, max_newlines_per_word: 0.3}
    thresholds: [max_newlines_per_word, max_repeated_line_chars, max_short_lines, min_punctuated_lines]
  fix_unicode:
    dump: {normalization: NFC}
  flagged_words:
    given: {file: list.txt}
    dump:
      min_ratio: 0
      max_ratio: 0.045
      split: auto
      file: [list.txt]
      encoding: null
      lang: all
    thresholds: [max_ratio, min_ratio]
  gopher_quality:
    dump:
      min_words: 50
      max_words: 100000
      min_word_length: 3
      max_word_length: 10
      max_symbols_per_word: 0.1
      max_bullet_lines: 0.9
      max_ellipsis_lines: 0.3
      min_alphabetic_words: 0.8
      min_stop_words: 2
      stop_words: null
    thresholds: [max_bullet_lines, max_ellipsis_lines, max_symbols_per_word, max_word_length, max_words, min_alphabetic_words,
      min_stop_words, min_word_length, min_words]
  gopher_repetition:
    dump:
      max_repeated_paragraphs: 0.3
      max_repeated_paragraph_chars: 0.2
      max_repeated_lines: 0.3
      max_repeated_line_chars: 0.2
      max_top_ngram_chars: {}
      max_repeated_ngram_chars: {}
    thresholds: [max_repeated_line_chars, max_repeated_lines, max_repeated_ngram_chars, max_repeated_paragraph_chars,
      max_repeated_paragraphs, max_top_ngram_chars]
  grounded:
    dump: {min_support: 0.75, keep_references: false}
    thresholds: [keep_references, min_support]
  image_text_match:
    dump: {parts: [], require: all, keep_missing: true, combine: min, model: Salesforce/blip-itm-base-coco, revision: null, min_score: 0.5, max_score: null}
    thresholds: [max_score, min_score, require]
  judge:
    given: {model: m}
    dump:
      model: m
      prompt: 'Rate a question and its answer, which were written about a passage.


        Passage: {passage}


        Question: {question}

        Answer: {answer}


        5 means that the question is clear by itself, and the passage shows the answer to be right.

        3 means that the answer is partly right, or the question is vague.

        1 means that the answer is wrong, or the passage does not give it.

        Reply with "Score:" and one number from 1 to 5.'
      max_tokens: 16
      temperature: 0.0
      parameters: {}
      min_score: 4
    thresholds: [min_score]
  language_id_score:
    dump:
      lang: []
      min_score: 0.8
    thresholds: [lang, min_score]
  length:
    dump: {min_chars: 0, max_chars: null}
    thresholds: [max_chars, min_chars]
  letters_per_token:
    dump: {tokenizer: EleutherAI/pythia-70m, min_ratio: 0.25, max_ratio: null}
    thresholds: [max_ratio, min_ratio]
  mask_emails:
    dump: {repl: <EMAIL>, pattern: null, skip_fields: []}
  mask_ips:
    dump: {repl: <IP>, skip_fields: []}
  mask_phones:
    dump: {repl: <PHONE>, skip_fields: []}
  maximum_line_length:
    dump: {min_len: 10, max_len: null}
    thresholds: [max_len, min_len]
  normalize_whitespace:
    dump: {}
  perplexity:
    dump: {model: openai-community/gpt2, revision: null, tokens: 512, min_ppl: 0, max_ppl: null}
    thresholds: [max_ppl, min_ppl]
  punctuation_normalization:
    dump:
      also: {}
  remove_latex_bibliography:
    dump: {}
  remove_latex_comments:
    dump: {inline: true, multiline: true, with_previous_character: false}
  remove_latex_header:
    dump: {drop_no_head: true}
  remove_long_words:
    dump: {min_len: 1, max_len: null}
  remove_words_with_substrings:
    dump: {substrings: [http, www, .com, href, //]}
  replace:
    given: {pattern: a}
    dump: {repl: '', pattern: a}
  role_order:
    dump: {other_roles: []}
    thresholds: []
  special_characters:
    dump: {min_ratio: 0, max_ratio: 0.25}
    thresholds: [max_ratio, min_ratio]
  stopwords:
    given: {file: list.txt}
    dump:
      min_ratio: 0.3
      max_ratio: null
      split: auto
      file: [list.txt]
      encoding: null
      lang: all
    thresholds: [max_ratio, min_ratio]
  suffix:
    dump: {suffixes: []}
    thresholds: [suffixes]
  supported:
    dump: {qa_model: deepset/roberta-base-squad2, qa_model_revision: null, nli_model: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli, nli_model_revision: null, tokens: 512, min_agreement: 0.1, min_entailment: 0.1}
    thresholds: [min_agreement, min_entailment]
  text_length:
    dump: {min_len: 10, max_len: null}
    thresholds: [max_len, min_len]
  token_num:
    dump: {tokenizer: EleutherAI/pythia-70m, min_num: 10, max_num: null}
    thresholds: [max_num, min_num]
  tool_calls:
    dump: {require_definitions: false}
    thresholds: []
  turn_count:
    dump: {min_turns: 1, max_turns: null}
    thresholds: []
  url_blocklist:
    given: {file: list.txt}
    dump:
      field: url
      file: [list.txt]
      encoding: null
    thresholds: []
  video_classifier:
    given: {model: some/model}
    dump: {parts: [], require: all, keep_missing: true, combine: max, model: some/model, revision: null, label: null, min_score: null, max_score: null, frames: 3, reduce: mean}
    thresholds: [max_score, min_score, require]
  video_text_score:
    dump: {parts: [], require: all, keep_missing: true, combine: min, model: google/siglip-base-patch16-224, revision: null, min_score: 0.03, max_score: null, frames: 3, reduce: mean}
    thresholds: [max_score, min_score, require]
  whitespace_normalization:
    dump: {}
  word_repetition:
    dump: {min_ratio: 0, max_ratio: 0.5, split: auto, rep_len: 10}
    thresholds: [max_ratio, min_ratio]
  words_num:
    dump: {split: auto, min_num: 10, max_num: null}
    thresholds: [max_num, min_num]
  audio_duration:
    dump: {parts: [], require: all, keep_missing: true, combine: min, min_seconds: null, max_seconds: null}
    thresholds: [max_seconds, min_seconds, require]
  audio_opens:
    dump: {parts: [], require: all, keep_missing: true, combine: min}
    thresholds: [require]
  audio_sample_rate:
    dump: {parts: [], require: all, keep_missing: true, combine: min, min_hz: null, max_hz: null}
    thresholds: [max_hz, min_hz, require]
  image_blur:
    dump: {parts: [], require: all, keep_missing: true, combine: min, side: 256, min_sharpness: 50}
    thresholds: [min_sharpness, require]
  image_classifier:
    given: {model: some/model}
    dump: {parts: [], require: all, keep_missing: true, combine: max, model: some/model, revision: null, label: null, min_score: null, max_score: null}
    thresholds: [max_score, min_score, require]
  image_decodes:
    dump: {parts: [], require: all, keep_missing: true, combine: min}
    thresholds: [require]
  image_size:
    dump: {parts: [], require: all, keep_missing: true, combine: min, min_side: null, max_side: null, min_width: null, max_width: null, min_height: null, max_height: null, min_aspect_ratio: null, max_aspect_ratio: null, min_bytes: null, max_bytes: null}
    thresholds: [max_aspect_ratio, max_bytes, max_height, max_side, max_width, min_aspect_ratio, min_bytes, min_height, min_side, min_width, require]
  image_text_score:
    dump: {parts: [], require: all, keep_missing: true, combine: min, model: google/siglip-base-patch16-224, revision: null, min_score: 0.03, max_score: null}
    thresholds: [max_score, min_score, require]
  resize_images:
    dump: {parts: [], max_side: null, max_short_side: null, format: null, quality: 90, strip_metadata: false, background: white}
    thresholds: []
  video_duration:
    dump: {parts: [], require: all, keep_missing: true, combine: min, min_seconds: null, max_seconds: null}
    thresholds: [max_seconds, min_seconds, require]
  video_frame_rate:
    dump: {parts: [], require: all, keep_missing: true, combine: min, min_fps: null, max_fps: null}
    thresholds: [max_fps, min_fps, require]
  video_opens:
    dump: {parts: [], require: all, keep_missing: true, combine: min}
    thresholds: [require]
  video_resolution:
    dump: {parts: [], require: all, keep_missing: true, combine: min, min_side: null, max_side: null}
    thresholds: [max_side, min_side, require]
dedup:
  image: {against: [], ignore: null, distance: 6, match: all, parts: []}
  semantic: {against: [], ignore: null, of: text, threshold: 0.9, model: null, revision: null, tokens: 512, parts: []}
  lines:
    against: []
    ignore: null
    unit: line
    min_chars: 0
    lowercase: false
    strip: false
  exact:
    against: []
    ignore: null
    lowercase: false
    strip: false
  near:
    against: []
    ignore: null
    lowercase: true
    unit: word
    ngram: 5
    bands: 14
    rows: 8
    threshold: null
    permutations: 256
  simhash:
    against: []
    ignore: null
    lowercase: true
    unit: word
    ngram: 6
    distance: 4
    blocks: 6
sections:
  source:
    given: data
    dump:
      path: [data]
      exclude: []
      ready: null
      format: null
      encoding: null
      delimiter: null
      header: []
      quotes: null
      backslashes: false
      sheets: []
      records: null
      id: null
      text: []
      chat: false
      media: null
      media_folder: null
      keep_fields: null
      arrays: []
      label: null
      numeric: []
      categorical: []
      decimal: null
      missing: []
      max_unreadable: null
      piece_size: 64000000
      pack_under: 1000000
  qa:
    given: {model: m}
    dump:
      model: m
      pairs: 2
      passage_tokens: 512
      prompt: null
      system: null
      format: null
      max_tokens: null
      temperature: 0.0
      seed: null
      parameters: {}
      min_yield: 0.3
  vocabulary:
    given: {from: ./frozen}
    dump:
      from_: ./frozen
      fit: [train]
      min_count: 1
      modulus: null
      max_size: null
      unknown: next
      keep_ids: false
      log_numeric: true
      bpe_size: null
      tokenizer: null
      append_eos: true
  shards:
    given: {}
    dump: {max_bytes: 512000000, max_samples: null, rows_per_sample: null, pack: null, shuffle_seed: null, index: true,
      crude: false}
  export:
    given: {}
    dump:
      formats: []
      file: null
      shard_size: 0
