from pathlib import Path

import pytest

from phrasematch.runtime import atomic
from phrasematch.runtime.memory import free_memory


def free(membership, files):
    atomic.write_text(Path("membership"), membership)
    for name, text in files.items():
        atomic.write_text(Path("cgroup", name), f"{text}\n")
    return free_memory(Path("cgroup"), Path("membership"))


@pytest.mark.parametrize(
    ("membership", "root", "limit", "used", "none"),
    [
        ("0::/slurm/job_7/step_0/task_0\n", ".", "memory.max", "anon", "max"),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0/task_0\n0::/\n",
            "memory",
            "memory.limit_in_bytes",
            "total_rss",
            2**63 - 4096,
        ),
    ],
)
def test_a_slurm_job_s_limit_counts_less_what_the_job_uses(membership, root, limit, used, none):
    files = {
        f"{root}/{limit}": none,
        f"{root}/slurm/job_7/{limit}": 5000,
        f"{root}/slurm/job_7/memory.stat": f"file 900\n{used} 1000",
        f"{root}/slurm/job_7/step_0/task_0/{limit}": none,
        f"{root}/slurm/job_8/{limit}": 10,
        f"{root}/other/{limit}": 10,
    }
    assert free(membership, files) == 4000


def test_a_container_sees_only_its_root():
    assert free("0::/docker/abc\n", {"memory.max": "max"}) > 10**8
    assert free("0::/docker/abc\n", {"memory.max": 700, "memory.stat": "anon 200"}) == 500
