"""A run keeps to the limits of its container. The trees here are laid out as the kernel's documentation says."""

import pytest

from dj_resources import cgroups
from dj_resources.compute import Compute, available_cores

GB = 1_000_000_000
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Returns a function that takes the process's groups, the mounts as (root, folder, type, options), and files."""

    def lay_out(groups, mounts, files):
        tree = tmp_path / "sys fs"
        escaped_tree = str(tree).replace(" ", "\\040")
        lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
        for root, folder, kind, options in mounts:
            lines.append(f"30 22 0:26 {root} {escaped_tree}/{folder} rw shared:4 - {kind} cgroup {options}")
        (tmp_path / "mountinfo").write_text("\n".join(lines) + "\n")
        (tmp_path / "cgroup").write_text(groups)
        for name, value in files.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_text(f"{value}\n")

    monkeypatch.setattr(cgroups, "PROCESS_FOLDER", tmp_path)
    return lay_out


def in_container(machine, memory):
    machine("0::/\n", [("/", "v2", "cgroup2", "rw")], {"v2/memory.max": memory, "v2/cpu.max": "50000 100000"})


def test_a_container_with_version_2(machine):
    in_container(machine, GB)
    assert (cgroups.memory_limit(), cgroups.core_limit(), available_cores()) == (GB, 1, 1)


def test_a_container_with_version_1_has_only_its_own_group_mounted(machine):
    mounts = [("/docker/ab", name, "cgroup", f"rw,{name}") for name in ("cpuset", "cpu,cpuacct", "memory")]
    files = {
        "memory/memory.limit_in_bytes": GB,
        "cpu,cpuacct/cpu.cfs_quota_us": 250_000,
        "cpu,cpuacct/cpu.cfs_period_us": 100_000,
    }
    machine("5:cpuset:/docker/ab\n4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n0::/\n", mounts, files)
    assert (cgroups.memory_limit(), cgroups.core_limit()) == (GB, 3)


def test_the_lowest_limit_above_a_nested_group_applies(machine):
    files = {
        "v2/slurm/memory.max": 8 * GB,
        "v2/slurm/job/memory.max": 2 * GB,
        "v2/slurm/job/cpu.max": "400000 100000",
        "v2/slurm/job/step/memory.max": "max",
        "v2/slurm/job/step/cpu.max": "max 100000",
        "v2/slurm/other/memory.max": GB,
    }
    machine("0::/slurm/job/step\n", [("/", "v2", "cgroup2", "rw,nsdelegate")], files)
    assert (cgroups.memory_limit(), cgroups.core_limit()) == (2 * GB, 4)


def test_a_machine_with_both_versions(machine):
    mounts = [("/", "memory", "cgroup", "rw,memory"), ("/", "cpu", "cgroup", "rw,cpu"), ("/", "v2", "cgroup2", "rw")]
    files = {
        "memory/memory.limit_in_bytes": V1_UNLIMITED,
        "memory/job/memory.limit_in_bytes": 3 * GB,
        "memory/job/step/memory.limit_in_bytes": V1_UNLIMITED,
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100_000,
    }
    machine("4:memory:/job/step\n1:cpu:/\n0::/\n", mounts, files)
    assert (cgroups.memory_limit(), cgroups.core_limit()) == (3 * GB, None)


def test_without_cgroups_there_is_no_limit(machine):
    assert (cgroups.memory_limit(), cgroups.core_limit(), Compute(memory=64 * GB).memory) == (None, None, 64 * GB)


def test_memory_is_lowered_to_leave_room_for_its_extra_quarter_and_the_libraries(machine):
    in_container(machine, 1_400_000_000)
    assert [Compute(memory=memory).memory for memory in (2 * GB, GB // 2)] == [800_000_000, GB // 2]


def test_a_run_in_a_small_container_says_so_and_still_works(machine, project):
    in_container(machine, 300_000_000)
    project.write("data/a.jsonl", [{"text": "a"}])
    project.dataset()
    said = project.cli("run")
    assert "compute.memory is lowered from 2,000 MB to 64 MB, to fit this container's limit of 300 MB." in said.err
    assert project.texts() == ["a"]
