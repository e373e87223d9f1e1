import shutil

from playwright.sync_api import sync_playwright

from dj_tests.assets.report.reading import report
from dj_tests.browser import OFFLINE
from dj_tests.project import docs
from dj_tests.servers import need_programs

LONG = "common_crawl_2024_10_english_filtered_and_deduplicated"

OVERFLOWING = """() => [...document.querySelectorAll("html, main *:not(svg *)")]
    .filter(element => element.clientWidth && element.scrollWidth > element.clientWidth + 1)
    .map(element => element.outerHTML.slice(0, 80))"""

SHOWN_CELLS = """cells => cells.filter(cell => cell.checkVisibility()).map(cell => ({
    text: cell.innerText.trim(),
    label: getComputedStyle(cell, "::before").content,
    heading: cell.closest("table").rows[0].cells[cell.cellIndex].textContent.trim(),
}))"""


def write_report_with_every_table(project):
    rows = [{**row, "tag": LONG} for row in docs("a", 20)]
    project.write(f"data/{LONG}.jsonl", [*rows, rows[0], {"text": "a", "tag": "short"}, "not an object"])
    project.write("table.jsonl", [{LONG: f"value {n % 3}"} for n in range(20)])
    project.write(f"{LONG}.jsonl", docs("b", 1))
    web = {
        "source": "data",
        "filter": [{"field": {"name": "tag", "one_of": LONG}}],
        "dedup": "exact",
        "vocabulary": {"bpe_size": 300},
    }
    table = {
        "source": {"path": "table.jsonl", "categorical": [LONG]},
        "splits": {"train": 0.5, LONG: 0.5},
        "vocabulary": {},
    }
    datasets = {LONG: web, "table": table, "changed": {"source": f"{LONG}.jsonl"}}
    project.recipe(datasets, blends={"mix": {"train": {"dataset": LONG}}})
    project.build()
    project.write(f"{LONG}.jsonl", docs("b", 2))
    page = report(project)
    sections = [f"{LONG}-ingest", f"{LONG}-sizes", "table-vocabulary", "changed-stale", "mix-split-train"]
    assert all(page.has(f"at-{section}") for section in sections)
    return project.folder / "report.html"


def test_on_a_phone_nothing_is_cut_off_and_each_number_has_its_label(project):
    need_programs("chromium")
    path = write_report_with_every_table(project)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 390, "height": 844})
        page.goto(path.as_uri())
        assert page.evaluate(OVERFLOWING) == []

        numbers = page.locator("table:has(th) :is(td.n:not(:empty), td:has(.beside):not(#overview *))")
        cells = numbers.evaluate_all(SHOWN_CELLS)
        assert len(cells) == numbers.count() > 0
        for cell in cells:
            assert cell["heading"].lower() in cell["label"].lower(), cell
        assert page.locator("td.n:empty:visible").count() == 0

        page.emulate_media(media="print")
        assert page.locator("#overview th").first.is_visible()
