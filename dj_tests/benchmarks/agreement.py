"""Whether Data-Juicer's operators and published recipes keep the same rows, with the same text, in both tools.

Both get the same small models and word lists, which are made here from the real pages.
"""

import gzip
import json
import math
import os
import random
import shutil
import sys
import sysconfig
from collections import Counter, defaultdict
from importlib.util import find_spec
from pathlib import Path

import py3langid
import yaml

from dj_assets.filters.tokens import DEFAULT_TOKENIZER
from dj_assets.recipe.data_juicer import text_filters
from dj_resources.models.hub import hub_file
from dj_tests.benchmarks.measuring import BIN, PEER_SCRIPTS, peer, timed, verdict
from dj_tests.pages import paragraphs, real_pages
from dj_tests.pictures import real_photos
from dj_tests.small_models import train_fasttext, train_kenlm, train_sentencepiece

DATA = Path(os.environ.get("DJ_TEST_DATA", "."))
PEER = "data-juicer-operators"
CODE_FILES = 600
MAX_CODE_BYTES = 30_000
LATEX_LINES = (
    *(r"\newcommand{\model}{\textsc{Näme}}", r"\def\R {\mathbb{R}}", r"\newcommand*{\both}{\model and \R}"),
    *(r"\section{Results}", r"\subsection*{More}", r"\paragraph[short]{Long}", r"\partial{x}", r"\sectionmark{no}"),
    *("% A comment", "%", "  % An indented one", r"It rose by 5\% % or so", r"\\% After a break", "Stuck%on"),
    *(r"With \model, \models and $\R^n$, \both.", r"\R\R\R "),
)
LATEX_ENDINGS = ("", "", r"\appendix", r"\bibliography{refs}", r"\begin{thebibliography}{9}", r"\bibliographystyle{x}")

CLEANERS = [
    ("clean_copyright_mapper", {}, "pages"),
    ("clean_copyright_mapper", {}, "code"),
    ("clean_html_mapper", {}, "pages"),
    ("clean_html_mapper", {}, "html"),
    ("clean_ip_mapper", {}, "pages"),
    ("remove_long_words_mapper", {"min_len": 2, "max_len": 12}, "pages"),
    ("remove_long_words_mapper", {"max_len": 25}, "code"),
    ("remove_words_with_incorrect_substrings_mapper", {}, "pages"),
    ("remove_words_with_incorrect_substrings_mapper", {}, "code"),
    ("remove_specific_chars_mapper", {"chars_to_remove": "•-]^é"}, "pages"),
    ("replace_content_mapper", {"pattern": [r"\d+", "r'<.*?>'"], "repl": ["$1", ""]}, "pages"),
    *(
        (f"{name}_mapper", {}, corpus)
        for name in ("remove_header", "remove_comments", "remove_bibliography", "expand_macro")
        for corpus in ("pages", "latex")
    ),
]
FILTERS = [
    ("alphanumeric_filter", {"tokenization": True, "min_ratio": 3.3}, "pages"),
    ("token_num_filter", {"max_num": 500}, "code"),
    ("suffix_filter", {"suffixes": [".h"]}, "code"),
    ("language_id_score_filter", {"lang": "en", "min_score": 0.9}, "pages"),
    ("perplexity_filter", {"max_ppl": 400}, "pages"),
    ("words_num_filter", {"tokenization": True, "min_num": 500}, "pages"),
    ("word_repetition_filter", {"tokenization": True, "max_ratio": 0.05}, "pages"),
    ("stopwords_filter", {"tokenization": True, "min_ratio": 0.35}, "pages"),
    ("flagged_words_filter", {"max_ratio": 0.01, "use_words_aug": True, "words_aug_join_char": " "}, "pages"),
    ("flagged_words_filter", {"lang": "zh", "tokenization": True, "use_words_aug": True, "max_ratio": 0.01}, "chinese"),
    ("ray_bts_minhash_deduplicator", {"tokenization": "character"}, "pages"),
    ("specified_field_filter", {"field_key": "__dj__suffix__", "target_value": [".py"]}, "code"),
    ("tags_specified_field_selector", {"field_key": "__dj__suffix__", "target_tags": [".py"]}, "code"),
    ("specified_numeric_field_filter", {"field_key": "draw", "min_value": 0.4}, "pages"),
    ("topk_specified_field_selector", {"field_key": "draw", "top_ratio": 0.3, "topk": 1000}, "pages"),
    (
        "range_specified_field_selector",
        {"field_key": "draw", "lower_percentile": 0.25, "upper_percentile": 0.8},
        "pages",
    ),
]
CLASSIFIER = {"hf_nsfw_model": "microsoft/resnet-50", "max_score": 1}
"""Any classifier shows whether both tools give a model the same pixels."""
MEDIA = [
    ("image_aspect_ratio_filter", {"min_ratio": 1, "max_ratio": 1.4}, "photos"),
    ("image_shape_filter", {"min_width": 500, "max_height": 480, "any_or_all": "all"}, "photos"),
    ("image_size_filter", {"max_size": "124KB"}, "photos"),
    ("video_duration_filter", {"min_duration": 3, "video_backend": "av"}, "clips"),
    ("image_nsfw_filter", CLASSIFIER, "photos"),
    ("video_nsfw_filter", CLASSIFIER, "clips"),
    ("video_nsfw_filter", CLASSIFIER | {"frame_sampling_method": "uniform", "reduce_mode": "max"}, "clips"),
]
RECIPES = {
    "refined_recipes/pretrain/redpajama-c4-refine.yaml": "pages",
    "reproduced_bloom/bloom-oscar.yaml": "pages",
    "reproduced_redpajama/redpajama-arxiv.yaml": "latex",
    "reproduced_redpajama/redpajama-code.yaml": "code",
    "reproduced_redpajama/redpajama-stackexchange.yaml": "html",
}


def _as_latex(page, generator):
    lines = page.split("\n")
    for line in generator.choices(LATEX_LINES, k=8):
        lines.insert(generator.randint(0, len(lines)), line)
    lines.insert(generator.randint(len(lines) // 2, len(lines)), generator.choice(LATEX_ENDINGS))
    return "\n".join(lines)


def _code_rows(generator):
    """Python's standard library, and the C++ headers that torch ships."""
    headers = sorted(Path(find_spec("torch").origin).with_name("include").rglob("*.h"))
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-r]*/*.py"))
    for files in (headers, modules):
        small = [file for file in files if 0 < file.stat().st_size < MAX_CODE_BYTES]
        for file in generator.sample(small, min(CODE_FILES, len(small))):
            yield {"text": file.read_text(errors="replace"), "__dj__suffix__": file.suffix}


def _write_corpora(folder):
    generator = random.Random(0)
    html = [gzip.decompress(path.read_bytes()).decode() for path in sorted(DATA.glob("html/*.html.gz"))]
    photos = [shutil.copy(path, folder) for path in real_photos()]
    corpora = {
        "photos": [{"text": "A photo.", "images": photos[n : n + 1 + n % 2]} for n in range(len(photos))],
        "clips": [{"text": "A clip.", "videos": [shutil.copy(path, folder)]} for path in DATA.glob("video/*.mp4")],
        "pages": [{"text": page, "draw": generator.random()} for page in real_pages()],
        "latex": [{"text": _as_latex(page, generator)} for page in real_pages()],
        "html": [{"text": page} for page in html],
        "chinese": [{"text": text} for text in paragraphs(DATA, "zh")],
        "code": _code_rows(generator),
    }
    for name, rows in corpora.items():
        lines = [json.dumps({"id": number, **row}) + "\n" for number, row in enumerate(rows)]
        (folder / f"{name}.jsonl").write_text("".join(lines))


def _write_models(cache):
    """Data-Juicer's cache, with a small model or list under each published name."""
    texts_by_language = defaultdict(list)
    for page in real_pages()[::2]:
        texts_by_language[py3langid.classify(page)[0]].append(page)
    english = texts_by_language["en"][:600]
    chinese = paragraphs(DATA, "zh")
    pieces = train_sentencepiece(english, 8000)
    common_words = Counter(" ".join(english).lower().split()).most_common(200)
    common_pairs = Counter(text[start : start + 2] for text in chinese for start in range(len(text))).most_common(300)
    flagged = {"en": ["free", "▁free", "in the", "sex", "▁casino"], "zh": [pair for pair, _ in common_pairs[100:]]}
    files = {
        "models/lid.176.bin": train_fasttext(texts_by_language),
        "models/en.sp.model": pieces,
        "models/en.arpa.bin": train_kenlm(english, pieces),
        "models/zh.sp.model": train_sentencepiece(chinese, 2500),
        "assets/flagged_words.json": json.dumps(flagged).encode(),
        "assets/stopwords.json": json.dumps(
            {"en": [mark + word for word, _ in common_words for mark in ("", "▁")]}
        ).encode(),
    }
    for name, content in files.items():
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_bytes(content)
    (tokenizer := cache / text_filters.DEFAULT_TOKENIZER).mkdir(parents=True)
    for name in ("tokenizer.json", "tokenizer_config.json", "config.json"):
        shutil.copyfile(hub_file(DEFAULT_TOKENIZER, name), tokenizer / name)


def _set_up(folder):
    _write_corpora(folder)
    _write_models(folder / "cache")
    os.environ |= dict.fromkeys(["DATA_JUICER_CACHE_HOME", "DATA_JUICER_EXTERNAL_MODELS_HOME"], str(folder / "cache"))
    os.environ |= {"HF_DATASETS_CACHE": str(folder / "datasets")}


def _rows_by_id(path):
    return {row["id"]: row for row in map(json.loads, path.read_bytes().splitlines())}


def _run_ours(folder, recipe):
    (folder / "ours.yaml").write_text(yaml.safe_dump(recipe | {"export_path": "ours.jsonl"}))
    shutil.rmtree(folder / "ours.dj-assets", ignore_errors=True)
    timing = timed(BIN / "dj-assets", "run", "ours.yaml", "--no-dagster", "--json", cwd=folder)
    assert "substitute" not in timing.output
    return timing


def _are_alike(their_value, our_value):
    if isinstance(their_value, list) and len(their_value) == len(our_value or ()):
        return all(map(_are_alike, their_value, our_value))
    if isinstance(their_value, float) and our_value is not None:
        return math.isclose(their_value, our_value, rel_tol=1e-4, abs_tol=1e-9)
    return their_value == our_value


def _compare(label, folder, corpus, their_file):
    """Print how the two results differ, and return the share of equal verdicts and the numbers of unequal rows."""
    rows, theirs, ours = (_rows_by_id(folder / name) for name in (f"{corpus}.jsonl", their_file, "ours.jsonl"))
    both = theirs.keys() & ours.keys()
    agreement = 100 - 100 * len(theirs.keys() ^ ours.keys()) / len(rows)
    other_texts = sum(theirs[key]["text"] != ours[key]["text"] for key in both)
    changed = sum(theirs[key]["text"] != rows[key]["text"] for key in theirs)
    statistics = [(theirs[key].get("__dj__stats__", {}), ours[key].get("__dj__stats__", {})) for key in both]
    unequal = Counter(name for a, b in statistics for name in a | b if not _are_alike(a.get(name), b.get(name)))
    print(
        f"  {label} on {len(rows):,} of {corpus}: Data-Juicer keeps {len(theirs):,} and changes {changed:,};"
        f" {agreement:.2f}% same verdicts, {other_texts} other texts, other statistics {dict(unequal)}",
        flush=True,
    )
    return agreement, other_texts


def _summarize(outcomes):
    verdict("same verdicts at the worst, %", min(agreement for agreement, _ in outcomes), at_least=99.5)
    verdict("kept with another text", sum(other_texts for _, other_texts in outcomes), at_most=0)


def _compare_operators(folder, cases):
    _set_up(folder)
    their_cases = [(name, settings, f"{corpus}.jsonl", f"{n}.out") for n, (name, settings, corpus) in enumerate(cases)]
    (folder / "cases.json").write_text(json.dumps(their_cases))
    timed(peer(PEER) / "python", PEER_SCRIPTS / "data_juicer_operators.py", "cases.json", cwd=folder)
    outcomes = []
    for name, settings, source, their_file in their_cases:
        _run_ours(folder, {"dataset_path": source, "process": [{name: settings}], "keep_stats_in_res_ds": True})
        outcomes.append(_compare(name, folder, source.removesuffix(".jsonl"), their_file))
    _summarize(outcomes)


def of_cleaners(folder):
    _compare_operators(folder, CLEANERS)


def of_filters(folder):
    _compare_operators(folder, FILTERS)


def of_media(folder):
    _compare_operators(folder, MEDIA)


def _spell_out_second_bound(recipe):
    """In redpajama-code, Data-Juicer gives the second such filter the first's `max_ratio`, and so keeps no row."""
    repeats = [item["alphanumeric_filter"] for item in recipe["process"] if "alphanumeric_filter" in item][1:]
    for settings in repeats:
        settings.setdefault("max_ratio", 1000)


def of_recipes(folder):
    """The paths and the number of processes are changed, and Data-Juicer is spared watching itself."""
    _set_up(folder)
    outcomes = []
    for name, corpus in RECIPES.items():
        recipe = yaml.safe_load((DATA / "data-juicer-hub" / name).read_bytes())
        recipe |= {"dataset_path": f"{corpus}.jsonl", "export_path": "theirs.jsonl", "np": 2}
        recipe |= {"open_tracer": False, "open_monitor": False, "use_cache": False}
        _spell_out_second_bound(recipe)
        (folder / "theirs.yaml").write_text(yaml.safe_dump(recipe))
        theirs = timed(peer(PEER) / "dj-process", "--config", "theirs.yaml", cwd=folder)
        ours = _run_ours(folder, recipe)
        outcomes.append(_compare(Path(name).stem, folder, corpus, "theirs.jsonl"))
        print(f"    Data-Juicer {theirs.seconds:.1f} s, dj-assets {ours.seconds:.1f} s", flush=True)
    _summarize(outcomes)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
