import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dj_assets.store import lease as leases
from dj_assets.store import owners
from dj_resources.errors import UserError
from dj_resources.storage import Storage


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(owners, "POLL", 0.001)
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


def test_an_abandoned_lease_is_passed_and_its_holder_may_not_go_on(folder, monkeypatch):
    monkeypatch.setattr(owners, "TERM", 0.2)
    with leases.lease(folder, "web") as check_first, leases.lease(folder, "web"), pytest.raises(UserError):
        check_first()
