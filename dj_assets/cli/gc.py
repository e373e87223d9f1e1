"""`dj-assets gc`"""

import json as jsonlib
import sys
from contextlib import nullcontext

from dj_assets.cli.terminal import print_table, printable
from dj_assets.engine.plan import Plan
from dj_assets.maintenance.gc import GarbageReport, find_garbage
from dj_assets.pipeline import load_recipe
from dj_assets.resources import plan_without_dagster
from dj_assets.store.gc_lock import gc_lock
from dj_resources.compute import read_ahead


def gc(recipe: str, delete: bool, keep: int, json: bool) -> int:
    plan = plan_without_dagster(load_recipe(recipe), read_only=True)
    plan.store.open()
    with gc_lock(plan.store.output) if delete else nullcontext():
        found = find_garbage(plan, keep)
        freed = sum(found.sizes[path] for paths in found.garbage.values() for path in paths)
        sizes = {"output": sum(found.sizes.values()), "unneeded": freed, "input": _input_bytes(plan)}
        if json:
            print(jsonlib.dumps({"kept": found.kept, "unneeded": found.garbage, "bytes": sizes, "deleted": delete}))
        else:
            _print(found, sizes)
        sys.stdout.flush()
        if delete:
            for paths in found.garbage.values():
                list(read_ahead(plan.store.output.remove, paths, plan.store.output.lookups))
            for folder in (*found.dropped, ".work/trial", ".work/hashes"):
                plan.store.output.prune(folder)
    if found.strays:
        advice = "Where no other recipe makes it, delete the file to let gc free its versions."
        print(f"Kept, though not in this recipe: {', '.join(found.strays)}. {advice}", file=sys.stderr)
    if found.garbage:
        print(f"Deleted {_size(freed)}." if delete else "Nothing was deleted. Add --delete to do it.", file=sys.stderr)
    return 0


def _input_bytes(plan: Plan) -> int:
    sources = [name for name, dataset in plan.recipe.datasets.items() if dataset.source]
    return sum({file.label: file.entry.size for name in sources for file in plan.sources.files(name)}.values())


def _size(count: int) -> str:
    unit = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**unit:,.{min(unit, 1)}f} {('B', 'kB', 'MB', 'GB', 'TB')[unit]}"


def _print(found: GarbageReport, sizes: dict[str, int]) -> None:
    fates = [[version, f"kept: {why}"] for version, why in found.kept.items()] + [
        [each, "to go"] for each in found.dropped
    ]
    if fates:
        print_table(["version", ""], [[printable(cell) for cell in row] for row in sorted(fates)])
        print()
    if found.garbage:
        rows = [(kind, len(paths), sum(map(found.sizes.__getitem__, paths))) for kind, paths in found.garbage.items()]
        print_table(["not needed", "files", "size"], [[kind, count, _size(size)] for kind, count, size in rows])
        print()
    left, read = sizes["output"] - sizes["unneeded"], max(sizes["input"], 1)
    rest = f"{_size(left)} of it is needed, {left / read:.1f} a byte" if found.garbage else "All of it is needed"
    print(f"The output has {_size(sizes['output'])}, {sizes['output'] / read:.1f} for each byte of input. {rest}.")
