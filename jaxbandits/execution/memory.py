"""How much memory this process may still take."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_ROOT = Path("/")
# For each version of Linux's control groups: the files of the limit and the usage, and the prefix of its statistics.
_VERSION_2 = "memory.max", "memory.current", ""
_VERSION_1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"


def available_bytes() -> int:
    """The least that the machine, a container and SLURM leave free."""
    return max(min([psutil.virtual_memory().available, *_left_by_control_groups(), *_left_by_slurm()]), 0)


def _left_by_control_groups() -> Iterator[int]:
    """Containers and most SLURM clusters set their limit on the process's group, or on one above it."""
    try:
        memberships = (_ROOT / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, name = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limit, usage, prefix = _VERSION_1 if controllers else _VERSION_2
        group = Path(name.lstrip("/"))
        for folder in (_ROOT / "sys/fs/cgroup" / controllers / level for level in (group, *group.parents)):
            # A container sees only some of these folders, and a group without a limit says "max".
            with contextlib.suppress(OSError, ValueError):
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                yield left + _cached_bytes(folder, prefix)


def _cached_bytes(folder: Path, prefix: str) -> int:
    """The usage counts cached files, which the kernel drops before it ends a process."""
    try:
        statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    except OSError:
        return 0
    return sum(int(statistics.get(prefix + name, 0)) for name in ("inactive_file", "active_file"))


def _left_by_slurm() -> Iterator[int]:
    """Without control groups, SLURM watches the job and ends it. It counts in MiB, and 0 is no limit."""

    def setting(name: str) -> int:
        value = os.environ.get(name, "")
        return int(value) if value.isdecimal() else 0

    limit = setting("SLURM_MEM_PER_NODE") or setting("SLURM_MEM_PER_CPU") * setting("SLURM_CPUS_ON_NODE")
    if limit:
        yield limit * 2**20 - psutil.Process().memory_info().rss
