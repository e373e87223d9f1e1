"""`dj-assets check` validates a recipe without reading any data, and lists each dataset's and blend's steps."""

from dj_assets.cli.messages import print_result, print_warning
from dj_assets.pipeline import build_pipelines, load_recipe
from dj_assets.publish.checks import checks_of
from dj_assets.slurm.task_settings import require_known_steps


def check(recipe: str) -> int:
    recipe_file = load_recipe(recipe)
    pipelines = build_pipelines(recipe_file)
    for pipeline in pipelines.values():
        checks_of(pipeline.final)  # It raises if the recipe asks for a check that does not apply to the dataset.
    require_known_steps(recipe_file, [step for pipeline in pipelines.values() for step in pipeline.steps])

    for note in recipe_file.notes:
        print_warning(note)
    print_result(f"{recipe_file.label} is valid.")
    for name, pipeline in pipelines.items():
        stages = " → ".join(step.stage for step in pipeline.steps)
        print_result(f"  {name}: {stages}")
    return 0
