"""The memory and cores that this process may use, which a container or a job can limit."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def free_memory() -> float:
    """The bytes that are free on the machine and within every cgroup that holds this process."""
    free = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        limit = (_text(group / "memory.max") or _text(group / "memory.limit_in_bytes")).split()
        if limit and limit[0].isdecimal():
            # The group's whole usage would count cached files, which the system frees on demand.
            words = _text(group / "memory.stat").split()
            usage = dict(zip(words[::2], words[1::2], strict=True))
            free.append(int(limit[0]) - int(usage.get("anon", usage.get("total_rss", 0))))
    return max(min(free), 0)


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if a quota of CPU time allows fewer."""
    cores = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()]
    for group in _groups("cpu"):
        quota = _text(group / "cpu.max").split() or [
            *_text(group / "cpu.cfs_quota_us").split(),
            *_text(group / "cpu.cfs_period_us").split(),
        ]
        if len(quota) == 2 and quota[0].isdecimal():  # No quota reads "max" or "-1".
            cores.append(math.ceil(int(quota[0]) / int(quota[1])))
    return min(count or 1 for count in cores)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in version 1 or 2.

    A container mounts its own group as the root, so some of them may not exist.
    """
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = CGROUPS / controller if controllers else CGROUPS
            own = PurePosixPath(name.lstrip("/"))
            yield from (root / group for group in (own, *own.parents))


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except (FileNotFoundError, PermissionError):
        return ""
