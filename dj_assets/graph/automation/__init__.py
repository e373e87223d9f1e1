"""The sensors and the schedule, and what only they use.

- `observer_sensor.py` keeps the UI's picture of what is stale current. It is always on, and runs no step.
- `source_sensor.py` runs what is stale whenever files or settings change. It is off unless the user asks for it.
- `schedule.py` does the same at fixed times.

One evaluation of a sensor is a *tick*, for which Dagster allows 60 seconds. To learn what is stale, a sensor asks
the *store*, the results that are saved in the output folder. If that would take longer than a tick, both sensors leave
it to a run of the job in `survey_job.py`.
"""
