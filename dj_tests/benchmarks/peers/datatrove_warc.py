"""The main text of the pages in web archives, by datatrove with trafilatura: DATA OUT WORKERS

The options are dj-assets' defaults. datatrove's own favour precision, and drop text that an earlier page had.
"""

import sys

import trafilatura  # noqa: F401 (forked workers then need not import it)
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.readers import WarcReader
from datatrove.pipeline.writers import JsonlWriter

if __name__ == "__main__":
    data, out, workers = sys.argv[1], sys.argv[2], int(sys.argv[3])
    pipeline = [
        WarcReader(data),
        # With the default timeout of a second, a busy machine would drop pages.
        Trafilatura(favour_precision=False, deduplicate=False, timeout=60, prune_xpath="//del"),
        JsonlWriter(f"{out}/texts", compression=None),
    ]
    LocalPipelineExecutor(
        pipeline, tasks=workers, workers=workers, logging_dir=f"{out}/logs", start_method="fork"
    ).run()
