"""Data that cannot fit into this machine's memory is refused before it is loaded."""

from pathlib import Path

import psutil

from egt_dgl.errors import TooLarge

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def machine_memory() -> int:
    """Return the machine's memory in bytes, or a container's share of it."""
    limits = (path.read_text().strip() for path in _CONTAINER_LIMITS if path.is_file())
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdecimal())])


def check_memory(what: object, needed: float) -> None:
    """Raise `TooLarge` if reading `what` needs more bytes than the machine has."""
    if needed > (have := machine_memory()):
        raise TooLarge(
            f"{what}: reading it needs about {needed / 1e9:,.1f} GB of memory, "
            f"but this machine has {have / 1e9:,.1f} GB"
        )
