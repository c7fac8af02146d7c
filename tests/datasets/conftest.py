import pytest
from ring import EDGES, NODES

from egt_dgl.datasets import read_dataset


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Saves text or bytes under a name in the working folder, which is a scratch one."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture
def ring(write):
    """Reads the ring of `ring.py`, with any of its tables replaced by other text."""

    def ring(edges=EDGES, nodes=NODES, **options):
        tables = {"edges": write("edges.csv", edges)}
        if nodes is None:
            return read_dataset(**tables, **{"task": "link", **options})
        return read_dataset(**tables, nodes=write("nodes.csv", nodes), **{"label": "group", **options})

    return ring
