"""The main text of the pages in web archives, by datatrove with trafilatura: DATA OUT WORKERS FAVOR

FAVOR is `balance`, as dj-assets has by default, or `precision`, as datatrove has. By default, datatrove also drops text
that an earlier page had. That depends on the order of the pages, so it is turned off.
"""

import sys

import trafilatura  # noqa: F401 (forked workers then need not import it)
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.readers import WarcReader
from datatrove.pipeline.writers import JsonlWriter

if __name__ == "__main__":
    data, out, workers = sys.argv[1], sys.argv[2], int(sys.argv[3])
    favours_precision = sys.argv[4] == "precision"
    pipeline = [
        WarcReader(data),
        # With the default timeout of a second, a busy machine would drop pages.
        Trafilatura(favour_precision=favours_precision, deduplicate=False, timeout=60, prune_xpath="//del"),
        JsonlWriter(f"{out}/texts", compression=None),
    ]
    LocalPipelineExecutor(
        pipeline, tasks=workers, workers=workers, logging_dir=f"{out}/logs", start_method="fork"
    ).run()
