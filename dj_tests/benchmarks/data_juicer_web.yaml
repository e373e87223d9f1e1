# Cleans web pages. The benchmarks give this file, unchanged, to both Data-Juicer and dj-assets, so it uses only
# operators that both have and that need no model or word list.
project_name: web
dataset_path: corpus.jsonl
export_path: out/clean.jsonl
np: 2

# Data-Juicer is timed from nothing, as dj-assets is, and without the cost of watching itself.
use_cache: false
open_monitor: false

process:
  # Tidy the text.
  - whitespace_normalization_mapper:
  - punctuation_normalization_mapper:
  - clean_links_mapper:
  - clean_email_mapper:

  # Drop stubs, and pages that are one enormous line.
  - text_length_filter:
      min_len: 250
  - words_num_filter:
      min_num: 40
      max_num: 20000
  - maximum_line_length_filter:
      max_len: 5000
  - average_line_length_filter:
      min_len: 15
      max_len: 2500

  # Drop pages that are mostly symbols.
  - alphanumeric_filter:
      min_ratio: 0.55
  - special_characters_filter:
      max_ratio: 0.35

  # Drop pages that repeat themselves.
  - character_repetition_filter:
      rep_len: 10
      max_ratio: 0.25
  - word_repetition_filter:
      rep_len: 10
      max_ratio: 0.35

  # Keep one copy of each page.
  - document_deduplicator:
