"""The Python API in a real Jupyter kernel."""

from contextlib import contextmanager

import dagster as dg
from jupyter_client import KernelManager

from dj_assets.graph.launch import open_instance
from dj_tests.project import docs
from dj_tests.servers import wait_until

DEFINITIONS = """
import os, time
from pathlib import Path
import dj_assets
from dj_assets.filters import Filter

LEAST = 20

class Sentences(Filter):
    most: int = 5

    def signal(self, text):
        return text.str.count_matches(".", literal=True)

    def keep(self, count):
        return count <= self.most

def is_long(text: str) -> bool:
    if os.path.exists("slow"):
        Path("started").touch()
        time.sleep(0.05)
    return len(text) / LEAST >= 1

source = {"path": "data", "pack_under": 0}
recipe = {"compute": {"workers": 1}, "datasets": {"web": {"source": source, "filter": [is_long, Sentences]}}}
"""


class Notebook:
    def __init__(self, manager, client):
        self.manager = manager
        self.client = client

    def start(self, code):
        self.request = self.client.execute(code, stop_on_error=False)

    def outputs(self):
        """Waits for the cell, and gives the contents of its messages by their type."""
        outputs = {}
        while {"execution_state": "idle"} not in outputs.get("status", []):
            message = self.client.get_iopub_msg(timeout=300)
            if message["parent_header"].get("msg_id") == self.request:
                outputs.setdefault(message["msg_type"], []).append(message["content"])
        return outputs

    def run(self, code):
        self.start(code)
        return self.outputs()

    def value(self, code):
        outputs = self.run(code)
        assert "error" not in outputs, "\n".join(outputs["error"][0]["traceback"])
        return "".join(result["data"]["text/plain"] for result in outputs.get("execute_result", []))


@contextmanager
def notebook(folder):
    manager = KernelManager(transport="ipc", connection_file=str(folder / "kernel.json"))
    manager.start_kernel(cwd=folder)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        yield Notebook(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_session_with_an_interrupt_a_mistake_and_a_restart(project):
    for number in range(30):
        project.write(f"data/{number}.jsonl", docs(number, 7))

    with notebook(project.folder) as cells:
        cells.value(DEFINITIONS)
        project.write("slow", "")
        cells.start("dj_assets.run(recipe)")
        wait_until((project.folder / "started").exists)
        cells.manager.interrupt_kernel()
        assert cells.outputs()["error"][0]["ename"] == "KeyboardInterrupt"
        project.delete("slow")
        assert cells.value("import threading; [t for t in threading.enumerate() if t.name.startswith('dj-')]") == "[]"
        assert (
            cells.value("s = dj_assets.status(recipe)['web'].steps; s['ingest'].stale, s['filter'].stale > 0")
            == "(0, True)"
        )
        with open_instance(project.folder / ".dj-assets") as instance:
            assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.FAILURE]

        outputs = cells.run("dj_assets.run(recipe)")
        assert "stream" not in outputs and len(outputs["display_data"]) == 1
        pages = [update["data"]["text/html"] for update in outputs["update_display_data"]]
        assert any("web/filter: <progress" in page for page in pages)
        assert "web/publish: 1 computed" in pages[-1] and "<progress" not in pages[-1]
        assert "out/web.yaml" in outputs["execute_result"][0]["data"]["text/plain"]
        assert cells.value("dj_assets.read(recipe, 'web').collect().height") == str(30 * 4)

        cells.value("LEAST = 0")
        [error] = cells.run("dj_assets.run(recipe)")["error"]
        assert error["ename"] == "UserError"
        assert "ZeroDivisionError at Cell In[1], line 21" in error["evalue"]

    with notebook(project.folder) as cells:
        cells.value("unrelated = 1")
        cells.value(DEFINITIONS)
        assert cells.value("dj_assets.status(recipe)") == "Everything is up to date."
        cells.value(DEFINITIONS.replace("count <= self", "count < self"))
        assert "the code of __main__:Sentences changed" in cells.value("dj_assets.status(recipe)")
