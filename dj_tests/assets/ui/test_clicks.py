"""`dj-assets ui` in Chromium, with the sensor that runs work switched off. Each page is compared with `status`."""

import re
from functools import partial

from playwright.sync_api import expect

from dj_tests.assets.ui.agreement import BROKEN, shown_by, stale_by_status
from dj_tests.browser import open_launched_run, open_menu, ui_page
from dj_tests.project import docs
from dj_tests.servers import graphql, wait_until

STAGES = ("ingest", "filter", "shards", "export")
JOBS = "/locations/dj_assets.definitions/jobs"
UNSYNCED = re.compile(r"^Unsynced \(\d+\)$")


def recipe(project, min_chars):
    web = {"source": {"path": "data", "pack_under": 0}, "filter": [{"length": {"min_chars": min_chars}}]}
    project.recipe({"web": web}, partitions=2, watch={"observe_interval": 5})


def wait_for_the_observer(project, page):
    ask, stale = partial(graphql, page.url.partition("/assets")[0]), stale_by_status(project)
    wait_until(lambda: shown_by(ask).stale == stale, seconds=90, pause=2)


def assert_pages_agree(project, page, failed=()):
    """`failed` has the stages in which one partition has failed. Gives what is stale."""
    stale = stale_by_status(project)
    for stage in STAGES:
        page.goto(f"/assets/web/{stage}?view=partitions")
        expect(page.get_by_text(f"Failed ({int(stage in failed)})")).to_be_visible()
        for key in "01":
            with page.expect_response(re.compile("AssetPartitionStaleQuery")):
                page.get_by_text(key, exact=True).first.click()
            expect(page.get_by_text("Materialized", exact=True)).to_be_visible()
            expect(page.get_by_text("Loading…")).to_have_count(0)
            expect(page.get_by_text(UNSYNCED)).to_have_count(int((f"web/{stage}", key) in stale))
    with page.expect_response(re.compile("AssetStaleStatusDataQuery")):
        page.goto("/assets/web/publish")
    expect(page.get_by_text("Latest materialization")).to_be_visible()
    expect(page.get_by_text(UNSYNCED)).to_have_count(int(("web/publish", None) in stale))
    return stale


def open_unsynced(page):
    page.goto("/asset-groups")
    open_menu(page)
    page.get_by_text("Materialize unsynced", exact=True).click()
    return page.get_by_role("dialog").filter(has_text="Materialize unsynced assets")


def test_a_new_file_a_new_threshold_a_broken_file_and_its_repair(project):
    for name in "ab":
        project.write(f"data/{name}.jsonl", docs(name, 5))
    recipe(project, min_chars=10)
    project.run()
    with ui_page(project.path) as page:
        page.goto("/assets/web/source")
        project.write("data/new.jsonl", docs("new", 3))
        wait_for_the_observer(project, page)
        assert len(assert_pages_agree(project, page)) == 5
        page.goto("/assets/web/source")
        expect(page.get_by_role("cell", name="new: data/new.jsonl", exact=True)).to_be_visible()
        open_unsynced(page).get_by_role("button", name=re.compile("Materialize")).click()
        open_launched_run(page, "Success")
        assert (assert_pages_agree(project, page), len(project.samples())) == (set(), 13)

        recipe(project, min_chars=20)
        wait_for_the_observer(project, page)
        assert {asset for asset, _ in assert_pages_agree(project, page)} == {
            f"web/{stage}" for stage in ("filter", "shards", "export", "publish")
        }
        reason = page.get_by_role("cell", name="filter.length.min_chars changed from 10 to 20", exact=True)
        wait_until(lambda: (page.goto("/assets/web/source") and page.wait_for_timeout(4000)) or reason.count())

        project.write("data/broken.jsonl.gz", BROKEN)
        page.goto(f"{JOBS}/catch_up/playground")
        page.get_by_role("button", name="Launch Run").click()
        expect(page.get_by_text("Failure", exact=True).first).to_be_visible()
        expect(page.get_by_text("data/broken.jsonl.gz: ").first).to_be_visible()
        assert len({key for _, key in assert_pages_agree(project, page, failed=["ingest"]) if key}) == 1

        project.delete("data/broken.jsonl.gz")
        page.goto("/assets/web/source")
        page.get_by_role("button", name="Observe", exact=False).click()
        open_launched_run(page, "Success")
        assert ("web/publish", None) in assert_pages_agree(project, page)
        project.run()
        assert not assert_pages_agree(project, page)
        expect(open_unsynced(page).get_by_text("All assets are up to date")).to_be_visible()
        page.goto("/assets/web/filter")
        expect(page.get_by_role("row", name=re.compile(r"^length 13 3 23\.1%$"))).to_be_visible()
