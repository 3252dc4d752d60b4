"""How much memory this process may still take, within a container's or a scheduler's limits."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# For cgroups of version 2 and of version 1: the controller's name, which is also its folder, the
# file with the limit, and the line of memory.stat that leaves out cached files.
VERSIONS = (("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss"))


def free_memory(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """In bytes. Slurm sets a job's limit on a cgroup above the process's, so all of those count."""
    free = int(psutil.virtual_memory().available)
    for controller, limit_file, used_line in VERSIONS:
        for folder in _way_up(cgroups / controller, controller, membership):
            with suppress(OSError, ValueError):  # it has no such file, or a limit of "max"
                limit = int((folder / limit_file).read_text())
                free = min(free, limit - _used(folder, used_line))
    return max(free, 0)


def _way_up(root: Path, controller: str, membership: Path) -> Iterator[Path]:
    """The process's cgroup and those around it. A container may see only the root."""
    yield root
    with suppress(OSError):  # not Linux
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                innermost = Path(path.lstrip("/"))
                yield from (root / folder for folder in (innermost, *innermost.parents))


def _used(folder: Path, name: str) -> int:
    """By all of the cgroup's processes or, where it does not say, by this one."""
    with suppress(OSError, KeyError):
        lines = (folder / "memory.stat").read_text().splitlines()
        return int(dict(line.split() for line in lines)[name])
    return int(psutil.Process().memory_info().rss)
