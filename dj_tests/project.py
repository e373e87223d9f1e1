"""A folder with a recipe and data, driven from outside as a user would."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from dj_assets.cli.main import main
from dj_assets.engine.progress import Progress
from dj_assets.engine.runner import run_step
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_assets.resources import plan_without_dagster

BIN = Path(sys.executable).parent


class Said(NamedTuple):
    code: int
    out: str
    err: str


def docs(label, count):
    return [{"text": f"Document {n} of {label}." + " It goes on." * (n % 7)} for n in range(count)]


def click(label=0, dense=(), sparse=()):
    """One Criteo line, with the columns that are not given left empty."""
    return "\t".join(map(str, [label, *dense, *[""] * (13 - len(dense)), *sparse, *[""] * (26 - len(sparse))])) + "\n"


class Project:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.path = self.folder / "recipe.yaml"
        self.out = self.folder / "out"

    def write(self, name, content):
        """Rows as JSON Lines, or text or bytes as they are."""
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def delete(self, name):
        (self.folder / name).unlink()

    def recipe(self, datasets, **settings):
        self.write("recipe.yaml", yaml.safe_dump({"datasets": datasets, **settings}, sort_keys=False))

    def dataset(self, source="data", compute=None, **stages):
        """A recipe with one dataset, `web`."""
        self.recipe({"web": {"source": source, **stages}}, compute=compute or {})

    def cli(self, command, *arguments):
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\n"), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            code = main([command, str(self.path), *map(str, arguments)])
        out.seek(0)
        return Said(code, out.read(), err.getvalue())

    def shell(self, program, *arguments, env=None, cwd=None):
        """An installed command, in a process of its own."""
        env = os.environ | {"DJ_RECIPE": str(self.path)} | (env or {})
        done = subprocess.run(
            [BIN / program, *arguments], cwd=cwd or self.folder, env=env, capture_output=True, text=True
        )
        return Said(done.returncode, done.stdout, done.stderr)

    def run(self):
        said = self.cli("run", "--json")
        assert said.code == 0, said.err
        return json.loads(said.out)

    def plan(self):
        return plan_without_dagster(load_recipe(self.path), read_only=False)

    def build(self):
        """The same steps as `run` without Dagster's second of bookkeeping. Gives each step's outcome."""
        plan = self.plan()
        steps = [step for pipeline in build_pipelines(plan.recipe_file).values() for step in pipeline.steps]
        return {str(step): run_step(plan, step, None, Progress()) for step in steps}

    def computed(self):
        """Builds, and gives the number of results computed by each step that computed any."""
        return {name: len(outcome.computed) for name, outcome in self.build().items() if outcome.computed}

    def show(self, *arguments, name="web"):
        said = self.cli("show", name, "--json", *arguments)
        assert said.code == 0, said.err
        return [json.loads(line) for line in said.out.split("\n")[:-1]]

    def texts(self, *arguments, name="web"):
        return [row["text"] for row in self.show(*arguments, name=name)]

    def sift(self, texts, *rules):
        """The texts, or rows, that come through these rules."""
        self.write("data/a.jsonl", [{"text": text} if isinstance(text, str) else text for text in texts])
        self.dataset(filter=list(rules))
        self.build()
        return self.texts()

    def drops(self):
        """The line, the signal and the value of each row that a filter set aside."""
        return [(row["_line"], row["_signal"], row["_value"]) for row in self.show("--rejected")]

    def warnings(self):
        return [warning for outcome in self.build().values() for warning in outcome.warnings]

    def version(self, name="web"):
        return self.out / (self.out / f"{name}.yaml").read_text().split("\n")[0].removeprefix("# version: ")

    def shards(self, name="web", split="train"):
        version = self.version(name)
        return [(version / line).resolve() for line in (version / f"{split}.txt").read_text().splitlines()]

    def samples(self, name="web", split="train"):
        """Each sample's parts by key, as the standard library reads the tars."""
        decode = {"txt": bytes.decode, "json": json.loads, "npy": lambda data: np.load(io.BytesIO(data))}
        samples = {}
        for shard in self.shards(name, split):
            with tarfile.open(shard) as tar:
                for member in tar:
                    key, part = member.name.split(".", 1)
                    samples.setdefault(key, {})[part] = decode[part.split(".")[-1]](tar.extractfile(member).read())
        return samples

    def published(self):
        """Every `<name>.yaml` and every file that it reaches."""
        files = [path for path in self.out.glob("*.yaml") if "." not in path.stem]  # The others are pins.
        for name in [path.stem for path in files]:
            files += [path for path in self.version(name).rglob("*") if path.is_file()]
            for split in self.version(name).glob("*.txt"):
                files += [Path(f"{shard}{end}") for shard in self.shards(name, split.stem) for end in ("", ".idx")]
        return {str(path.relative_to(self.out)): path.read_bytes() for path in files}

    def published_from_nothing(self):
        """What a copy of the project elsewhere publishes, given only the model's replies."""
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(self.folder, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out", ".dj-assets"))
            if (self.out / ".replies").exists():
                shutil.copytree(self.out / ".replies", Path(folder, "out/.replies"))
            copy = Project(folder)
            copy.build()
            return copy.published()
