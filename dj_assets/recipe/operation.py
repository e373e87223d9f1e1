"""Settings for running unattended. None of them makes a result stale."""

from dj_assets.settings import Settings


class Watch(Settings):
    """How the sensor watches the sources."""


class Schedule(Settings):
    """When the graph runs by the clock."""


class Checks(Settings):
    """The bounds of a dataset's asset checks."""
