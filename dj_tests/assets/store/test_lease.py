import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dj_assets.store import lease as leases
from dj_assets.store import liveness
from dj_resources.errors import UserError
from dj_resources.storage import Storage


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(liveness, "POLL_INTERVAL", 0.001)
    return Storage().folder(str(tmp_path))


def test_holders_take_turns(folder):
    def count(_):
        with leases.lease(folder, "web"):
            seen = int(folder.read("count") or 0)
            time.sleep(0.002)
            folder.write("count", b"%d" % (seen + 1))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(count, range(30)))
    assert folder.read("count") == b"30"


def test_a_lease_lasts_while_its_owner_lives(folder, monkeypatch):
    def contend():
        with leases.lease(folder, "web"):
            return time.monotonic()

    monkeypatch.setattr(liveness, "TIMEOUT", 1.0)
    with ThreadPoolExecutor(1) as pool:
        with leases.lease(folder, "web") as check:
            contender = pool.submit(contend)
            time.sleep(2.5)
            check()
            released = time.monotonic()
        assert contender.result() > released


def test_a_lease_that_is_not_renewed_is_passed_and_its_holder_may_not_go_on(folder, monkeypatch):
    def unreachable(path, data):
        raise OSError("the storage is out of reach")

    monkeypatch.setattr(liveness, "TIMEOUT", 0.2)
    monkeypatch.setattr(folder, "overwrite_in_place", unreachable)
    with leases.lease(folder, "web") as check_first, leases.lease(folder, "web"):
        monkeypatch.delattr(folder, "overwrite_in_place")
        time.sleep(0.1)  # Renewing works again, too late.
        with pytest.raises(UserError, match="could not be renewed in time"):
            check_first()
