"""Makes `python -m dj_assets` the same as the `dj-assets` command."""

from dj_assets.cli.main import start

start()
