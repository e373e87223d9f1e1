"""Dagster's databases are written without syncing the disk, and whoever opens them next finds everything."""

import sqlite3
from contextlib import closing

import dagster as dg

from dj_assets.graph.launch import open_instance


@dg.asset
def numbers():
    return None


def test_another_instance_sees_the_run_during_and_after_it(tmp_path):
    def history():
        with dg.DagsterInstance.local_temp(str(tmp_path)) as other:
            [run] = other.get_runs()
            return run.is_success, run.tags["note"], len(other.all_logs(run.run_id)), other.get_asset_keys()

    with open_instance(tmp_path) as instance:
        result = dg.materialize([numbers], instance=instance)
        instance.add_run_tags(result.run_id, {"note": "added later"})
        expected = (True, "added later", len(instance.all_logs(result.run_id)), [numbers.key])
        assert history() == expected
    assert history() == expected
    for path in tmp_path.rglob("*.db"):
        with closing(sqlite3.connect(path)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_database_that_has_something_to_lose_is_still_synced_at_checkpoints(tmp_path):
    normal = 1
    with open_instance(tmp_path) as instance:
        for connect in (instance.run_storage.connect, instance.event_log_storage.index_connection):
            with connect() as connection:
                assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == normal
                assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
