"""Dagster's UI in Chromium.

`python -m dj_tests.browser RECIPE PICTURE` takes a picture of the lineage: docs/images/lineage.png of the starter, and
docs/images/stale.png, with a width of 3700 as the third argument, of one dataset to which a file has been added.
"""

import re
import shutil
import sys
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from dj_tests.project import BIN
from dj_tests.servers import free_port, need_programs, serving

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def ui_page(recipe, **options):
    need_programs("chromium")
    expect.set_options(timeout=120_000)
    url = f"http://127.0.0.1:{(port := free_port())}"
    with serving([BIN / "dj-assets", "ui", recipe, "--port", port], f"{url}/server_info"), sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(base_url=url, **{"viewport": {"width": 1500, "height": 1200}, **options})
        page.set_default_timeout(120_000)
        page.add_init_script("localStorage.setItem('communityNux', '1')")  # The invitation on a first visit.
        yield page


def open_menu(page):
    """The one beside the lineage's Materialize button."""
    page.get_by_role("button", name=re.compile("Materialize all")).locator("xpath=following::button[1]").click()


def open_launched_run(page, status):
    """Follows the toast of a run that has just been launched, and waits for the run to end so."""
    page.get_by_role("button", name="View", exact=True).or_(page.get_by_role("link", name="View", exact=True)).click()
    expect(page.get_by_text(status, exact=True).first).to_be_visible()


def take_lineage(recipe, picture, width="2300"):
    """Dagster fits the graph to the window, and shows the assets' tags only if they are large enough."""
    with ui_page(recipe, viewport={"width": int(width), "height": 1900}) as page:
        page.goto("/asset-groups")
        page.get_by_role("button", name=re.compile("Materialize all")).wait_for()
        page.wait_for_timeout(30_000)  # For the first look at what is stale.
        page.reload()
        page.wait_for_timeout(5000)
        page.keyboard.press("Alt+e")  # Expands the groups.
        page.wait_for_timeout(10_000)
        page.add_style_tag(content="button, [role=slider] {visibility: hidden}")
        boxes = [each.bounding_box() for each in page.locator("foreignObject").all()]
        left, top = (min(box[side] for box in boxes) - 20 for side in "xy")
        right, bottom = (
            max(box[side] + box[size] for box in boxes) + 20 for side, size in (("x", "width"), ("y", "height"))
        )
        page.screenshot(path=picture, clip={"x": left, "y": top, "width": right - left, "height": bottom - top})


if __name__ == "__main__":
    take_lineage(*sys.argv[1:])
