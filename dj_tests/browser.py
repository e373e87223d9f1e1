"""Dagster's UI in Chromium. Run this module on a recipe that has been run, to take docs/lineage.png."""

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


if __name__ == "__main__":
    with ui_page(sys.argv[1], viewport={"width": 3300, "height": 1300}) as page:
        page.goto("/asset-groups")
        page.get_by_role("button", name=re.compile("Materialize all")).wait_for()
