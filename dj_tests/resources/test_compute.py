import threading
import time

import pytest
import torch

from dj_resources import compute
from dj_resources.compute import Compute
from dj_resources.errors import UserError


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(compute, "available_cores", lambda: 4)


def test_workers_are_capped_by_cores_and_memory():
    assert [each.workers for each in (Compute(), Compute(64), Compute(2), Compute(memory=70 << 20))] == [4, 4, 2, 2]


def test_a_lone_task_borrows_the_idle_workers_and_keeps_the_order():
    resource, everyone = Compute(), threading.Barrier(4, timeout=30)

    def double(number):
        if number < 4:
            everyone.wait()
        return 2 * number

    assert resource.run_tasks(lambda count: list(resource.map(double, range(count))), [50]) == [list(range(0, 100, 2))]


def test_a_borrowed_worker_goes_on_while_the_task_is_busy_with_a_batch_of_its_own():
    resource, second_has_begun, third_has_ended = Compute(2), threading.Event(), threading.Event()

    def work(number):
        if number == 0:
            return second_has_begun.wait(30)
        if number == 1:
            second_has_begun.set()
            return third_has_ended.wait(30)
        third_has_ended.set()
        return True

    assert resource.run_tasks(lambda count: list(resource.map(work, range(count))), [3]) == [[True] * 3]


def test_a_task_that_holds_the_only_worker_can_run_tasks():
    resource = Compute(1)
    assert resource.run_tasks(lambda numbers: resource.run_tasks(abs, numbers), [[-1, 2], [-3]]) == [[1, 2], [3]]


def test_the_first_failure_is_raised_and_stops_the_other_tasks():
    resource = Compute()

    def task(number):
        if number == 2:
            raise KeyError(number)
        for _ in resource.map(time.sleep, iter(lambda: 0.001, None)):
            pass

    with pytest.raises(KeyError):
        resource.run_tasks(task, range(20))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_missing_gpu_is_named():
    with pytest.raises(UserError, match='is "cuda", but torch finds no such device'):
        Compute(device="cuda").torch_devices()


@pytest.mark.parametrize(
    ("device", "expected", "dtype"),
    [
        ("auto", ["cuda:0", "cuda:1", "cuda:2"], "float16"),
        ("cuda:0,1", ["cuda:0", "cuda:1"], "bfloat16"),
        ("cpu", ["cpu"], "float32"),
    ],
)
def test_devices_and_dtype_follow_what_torch_reports(monkeypatch, device, expected, dtype):
    import torch

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda name: (7, 5) if name == "cuda:2" else (9, 0))
    assert (Compute(device=device).torch_devices(), Compute(device=device).torch_dtype()) == (
        expected,
        getattr(torch, dtype),
    )
    with pytest.raises(UserError, match="torch finds only 3"):
        Compute(device="cuda:3").torch_devices()


@pytest.mark.parametrize(("given", "expected"), [(None, "passive"), ("active", "active")])
def test_a_users_module_is_imported_with_a_wait_policy_for_torch(project, monkeypatch, given, expected):
    monkeypatch.delenv("OMP_WAIT_POLICY")
    if given:
        monkeypatch.setenv("OMP_WAIT_POLICY", given)
    project.write("policy.py", f"import os\nprint(os.environ['OMP_WAIT_POLICY'])  # {given}\ndef f(row): ...")
    project.write("data/a.txt", "Text.")
    project.dataset(steps=[{"map": "policy:f"}])
    assert project.cli("check").out.splitlines()[0] == expected
