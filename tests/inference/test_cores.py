import pytest

from slidemeter.inference.devices import cores
from slidemeter.inference.devices.cores import cpu_quotas
from slidemeter.pipeline.settings import Settings

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [1.5]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/lab/job", {"lab/cpu.max": "400000 100000", "lab/job/cpu.max": "max 100000"}, [4]),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/a", V1 | {"cpu/cpu.cfs_quota_us": "200000\n"}, [2]),
        ("1:cpu:/\n0::/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_quotas_of_both_versions(tmp_path, groups, files, quotas):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cpu_quotas(tmp_path)) == quotas


def test_a_system_without_control_groups(tmp_path):
    assert list(cpu_quotas(tmp_path)) == []


def test_the_tightest_quota_sets_the_threads(monkeypatch):
    monkeypatch.setattr(cores, "cpu_quotas", lambda: [8.0, 0.5])
    assert Settings().thread_count == 1
