"""`dj-assets check`"""

import sys

from dj_assets.pipeline import build_pipelines, load_recipe
from dj_assets.publish.checks import checks_of


def check(recipe: str) -> int:
    file = load_recipe(recipe)
    pipelines = build_pipelines(file)
    for pipeline in pipelines.values():
        checks_of(pipeline.publish)
    for note in file.notes:
        print(f"Warning: {note}", file=sys.stderr)
    print(f"{file.label} is valid.")
    for name, pipeline in pipelines.items():
        print(f"  {name}: {' → '.join(step.stage for step in pipeline.steps)}")
    return 0
