"""Writes a recipe of Data-Juicer's, and reads what it exports."""

import json

import yaml


def recipe(project, *process, **settings):
    theirs = {"dataset_path": "corpus.jsonl", "export_path": "out/clean.jsonl", **settings, "process": list(process)}
    project.write("recipe.yaml", yaml.safe_dump(theirs, sort_keys=False))


def exported(project, pattern="out/clean.jsonl"):
    return [
        json.loads(line) for path in sorted(project.folder.glob(pattern)) for line in path.read_bytes().splitlines()
    ]


def run(project, rows, *process, **settings):
    """The rows that come through these operators."""
    project.write("corpus.jsonl", [{"text": row} if isinstance(row, str) else row for row in rows])
    recipe(project, *process, **settings)
    project.build()
    return exported(project)


def texts(rows):
    return [row["text"] for row in rows]
