"""The space that intermediate results take, for each byte of text."""

from dj_tests.benchmarks.measuring import first_run, generate, megabytes, verdict

MEGABYTES = 200
FILTERS = [{"length": {"min_chars": 200}}, "gopher_quality"]
DATASETS = {
    "a cleaner, two filters and near dedup": {"filter": ["normalize_whitespace", *FILTERS], "dedup": "near"},
    "two filters and near dedup": {"filter": FILTERS, "dedup": "near"},
    "packed GPT-2 ids": {"vocabulary": {"tokenizer": "openai-community/gpt2"}, "shards": {"pack": 2048}},
}


def for_text(folder):
    generate("pages", folder / "data", MEGABYTES, 2)
    for label, stages in DATASETS.items():
        for compress in ("auto", True):
            timing = first_run(folder, {"source": "data", **stages}, compute={"compress": compress})
            ratio = megabytes(folder / "out/.work") / megabytes(folder / "data")
            verdict(f".work / input, {label}, compress: {compress}, in {timing.seconds:.1f} s", ratio, at_most=1)
