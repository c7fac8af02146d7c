"""Records in a zip file count as loose ones do."""

import json
from pathlib import Path
from zipfile import ZipFile

import pytest

from egt_dgl.compat.records import upgrade_record
from egt_dgl.records.runs import RecordStore, pack_records, read_records

RUN = "run table4 --datasets Cora --models GCN --epochs 1"
FOLDER = Path("results/table4")


@pytest.fixture
def packed(egt):
    egt(f"{RUN} --seeds 2")
    loose = {path.name: path.read_bytes() for path in FOLDER.glob("records/*")}
    egt("report --pack")
    return loose


def test_packing_loses_nothing_and_runs_go_on(egt, packed):
    assert list(FOLDER.glob("records/*")) == []
    with ZipFile(FOLDER / "records.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == packed
    assert "1 of 3 runs to do" in egt(RUN)
    egt("report --pack")
    assert sorted(record["seed"] for record in read_records(FOLDER)) == [0, 1, 2]


def test_another_study_adopts_packed_runs(egt, packed):
    Path("mine.toml").write_text('datasets = ["Cora"]\nmodels = ["GCN"]\nseeds = 2')
    assert "0 of 2 runs to do" in egt("run mine.toml --epochs 1")


def test_a_run_made_again_replaces_the_packed_one(egt, packed):
    before = read_records(FOLDER)
    egt(f"{RUN} --seeds 2 --force")
    after = read_records(FOLDER)
    assert len(after) == 2 and all(new["finished"] > old["finished"] for new, old in zip(after, before, strict=True))
    pack_records(FOLDER)
    assert read_records(FOLDER) == after


def test_a_damaged_loose_record_does_not_replace_a_packed_one(egt, packed):
    egt(RUN)
    name = next(iter(packed))
    (FOLDER / "records" / name).write_text("{")
    with pytest.warns(UserWarning, match="not a valid run record"):
        pack_records(FOLDER)
    with ZipFile(FOLDER / "records.zip") as archive:
        assert archive.read(name) == packed[name] and len(archive.namelist()) == 3
    assert (FOLDER / "records" / name).read_text() == "{"


def test_a_reader_finds_what_is_packed_meanwhile(egt):
    egt(f"{RUN} --seeds 1")
    path, stored = next(FOLDER.glob("records/*")), RecordStore(FOLDER)
    expected = json.loads(path.read_bytes())
    pack_records(FOLDER)
    assert stored.read(path.stem) == upgrade_record(expected)


@pytest.mark.parametrize("damage", [lambda x: x[:200], lambda x: x[:100] + bytes(50) + x[150:]], ids=["cut", "holed"])
def test_a_damaged_archive_is_named_and_kept(egt, packed, damage):
    path = FOLDER / "records.zip"
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert "records.zip is damaged" in egt("report --pack", status=1)
    assert path.read_bytes() == damaged
