"""Sentence dedup, by datatrove: DATA OUT WORKERS SETTING

The setting `lines` does what `dedup: lines` does, and no more: single lines, compared as they are, with no check on the
length of what is left. `default` is datatrove's own: spans of three sentences, normalized.
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import SentDedupConfig, SentenceDedupFilter, SentenceDedupSignature, SentenceFindDedups
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.text import TextNormConfig

AS_THEY_ARE = TextNormConfig(
    lowercase=False, norm_whitespace=False, remove_punctuation=False, norm_unicode_diacritics=False, norm_numbers=False
)
CONFIGS = {
    "lines": SentDedupConfig(
        n_sentences=1, split_sentences=False, min_doc_words=0, min_num_sentences=0, norm_config=AS_THEY_ARE
    ),
    "default": SentDedupConfig(),
}

if __name__ == "__main__":
    data, out, workers, config = sys.argv[1], sys.argv[2], int(sys.argv[3]), CONFIGS[sys.argv[4]]
    signatures, repeats = f"{out}/signatures", f"{out}/repeats"
    stages = [
        [JsonlReader(data), SentenceDedupSignature(signatures, finder_workers=workers, config=config)],
        [SentenceFindDedups(signatures, repeats, config=config, lines_to_buffer=10_000)],
        [JsonlReader(data), SentenceDedupFilter(repeats, config), JsonlWriter(f"{out}/kept", compression=None)],
    ]
    for number, pipeline in enumerate(stages):
        # Forked workers need not import datatrove again.
        LocalPipelineExecutor(
            pipeline, tasks=workers, workers=workers, logging_dir=f"{out}/{number}", start_method="fork"
        ).run()
