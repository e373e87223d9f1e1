"""The table of operators in docs/guides/data-juicer.md. `data_juicer_operators.txt` has the names of all in 1.6.1."""

import re
from pathlib import Path

from dj_assets.recipe.data_juicer.operators import ADAPTERS, UNNAMED_KINDS
from dj_tests.reference.page import table

START = "<!-- `make reference` writes this table from the adapters in dj_assets/recipe/data_juicer. -->\n"
GUIDE_BY_KIND = {"qa": "qa.md", "generate": "generate.md", "select": "steps.md"}
MISSING_GROUPS = {
    "video and audio": r"^(video|audio|vggt)",
    "images": r"^(image|imgdiff|sdxl|phrase_grounding|detect_)",
    "dialogues and agents": r"^(agent|dialog|query|tool|usage)_",
    "other filters": r"_filter$",
    "other mappers": r"_mapper$",
    "the rest": "",
}
"""An operator is in the first group whose pattern is found in its name."""


def with_table(page):
    before, _, rest = page.partition(START)
    after = re.sub(r"\A(\|.*\n)*", "", rest)
    return before + START + table(("In Data-Juicer", "In dj-assets", "Results"), [*_present(), *_missing()]) + after


def _present():
    for name, adapter in ADAPTERS.items():
        native = adapter.native
        link = GUIDE_BY_KIND[native] if native in UNNAMED_KINDS else f"../reference/recipe.md#{native}"
        yield f"`{name}`", f"[`{native}`]({link})", f"Different. {adapter.difference}" if adapter.difference else "Same"


def _missing():
    names = Path(__file__).with_name("data_juicer_operators.txt").read_text().split()
    assert ADAPTERS.keys() <= set(names)
    left = [name for name in names if name not in ADAPTERS]
    for words, pattern in MISSING_GROUPS.items():
        group = [name for name in left if re.search(pattern, name)]
        left = [name for name in left if name not in group]
        yield ", ".join(f"`{name}`" for name in group), "", f"Missing: {words}"
