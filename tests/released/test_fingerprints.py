"""The fingerprints under which release 0.1.0 recorded its runs are still recognised."""

import pytest

from egt_dgl.compat.fingerprints import former_fingerprints
from egt_dgl.datasets import load_dataset, read_dataset


@pytest.mark.parametrize(("name", "released"), [("MUTAG", "9e050f3216f10390"), ("Cora", "5c1430f48056dbdb")])
def test_former_fingerprints_of_named_sets(name, released):
    assert released in former_fingerprints(load_dataset(name))


@pytest.mark.parametrize(("ignore", "released"), [([], "32a24e1e417d77a3"), (["colour"], "ec948b9b3e1fd34c")])
def test_former_fingerprints_of_columns_of_0_and_1(tmp_path, ignore, released):
    rows = [f"{i},{int(i == 1)},{int(i == 2)},{'rgb'[i % 3]},{i % 2}" for i in range(9)]
    (tmp_path / "n.csv").write_text("\n".join(["id,u,v,colour,kind", *rows]))
    (tmp_path / "e.csv").write_text("source,target\n0,1\n1,2\n")
    data = read_dataset(nodes=tmp_path / "n.csv", edges=tmp_path / "e.csv", label="kind", ignore=ignore)
    assert released in former_fingerprints(data)
