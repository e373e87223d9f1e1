import re

from playwright.sync_api import expect

from dj_tests.browser import open_launched_run, ui_page
from dj_tests.project import docs

MARKUP = "![x](/image.png) <b>bold</b> **strong** [link](/elsewhere)"


def test_materializing_in_the_ui_publishes_and_shows_users_text_as_text(project):
    project.write("data/monday/<i>**a**.jsonl", [{"text": MARKUP}, {"text": "<u>"}, *docs("a", 2)])
    checks = {"max_rejected_share": 0.1}
    project.dataset(partition_by="folder", filter=[{"length": {"min_chars": 5}}], checks=checks)
    with ui_page(project.path) as page:
        page.goto("/locations/dj_assets.definitions/jobs/dj_web_materialize_web")
        page.get_by_role("button", name=re.compile("Materialize all")).click()
        page.get_by_role("dialog").get_by_text("All", exact=True).click()
        page.get_by_role("button", name=re.compile("Launch")).click()
        open_launched_run(page, "Success")
        assert len(project.samples()) == 3

        page.goto("/assets/web/publish")
        expect(page.get_by_text(str(project.version())).first).to_be_visible()
        page.goto("/assets/web/publish?view=checks&checkDetail=rejected_share")
        expect(page.get_by_text("25.0% of the rows were set aside, and max_rejected_share is 0.1.")).to_be_visible()

        page.goto("/assets/web/filter?view=partitions&partition=data/monday")
        for text in ("data/monday/<i>**a**.jsonl", MARKUP, "<u>", "chars 3", "25.0%"):
            expect(page.get_by_role("cell", name=text, exact=True).first).to_be_visible()
        assert not page.locator("td b, td i, td u, td strong, td img, a[href='/elsewhere']").count()
