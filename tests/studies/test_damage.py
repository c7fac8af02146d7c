"""Records and study.json are checked as they are opened."""

import json
import random
import warnings
from pathlib import Path

import pytest

from egt_dgl.errors import InputError, StorageWarning
from egt_dgl.records.runs import pack_records, read_records

FOLDER = Path("results/s")
STUDY = 'datasets = ["counting"]\nmodels = ["EGT"]\nseeds = 1\n[settings]\nwidth = 4\nlayers = 1\n'


def only_record(egt, settings="epochs = 3"):
    Path("s.toml").write_text(STUDY + settings)
    egt("run s.toml")
    (path,) = FOLDER.glob("records/*")
    return path, json.loads(path.read_text())


def test_a_damaged_record_is_named_and_run_again(egt):
    path, whole = only_record(egt)
    curves, old = whole["curves"], {key: value for key, value in whole.items() if key != "checksum"}
    damaged = {
        "Expecting": '{"format":1,"cur":',
        "no format number": "[]",
        "'loss' is empty": {**old, "curves": {}},
        "'test' is empty": {**old, "curves": {**curves, "test": []}},
        "'test' has 2 entries, not 3": {**old, "curves": {**curves, "test": curves["test"][:2]}},
        "has 1 entries, not 3": {**old, "curves": {key: curve[:1] for key, curve in curves.items()}},
        "curves.test.1: input should be a finite": {**old, "curves": {**curves, "test": [1, float("nan"), 1]}},
        "curves: input should be": {**old, "curves": None},
        "do not match their checksum": {**whole, "curves": {**curves, "test": [99, 99, 99]}},
        "its id does not match": {**old, "seed": 1},
        "unknown metric": {**old, "metric": "acuracy"},
        "finished: input should be": {**old, "finished": None},
    }
    for cause, content in damaged.items():
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        with pytest.warns(StorageWarning, match=f"{path.name} is not a valid run record .*{cause}"):
            assert read_records(FOLDER) == []
    with pytest.warns(StorageWarning, match=path.name):
        assert "Still to run" in egt("report s")
        assert "1 of 1 runs to do" in egt("run s.toml")
    assert read_records(FOLDER)[0]["curves"] == curves


def test_a_run_that_stopped_early_is_whole_and_one_cut_short_is_not(egt):
    path, whole = only_record(egt, "epochs = 500\npatience = 2\nlearning_rate = 0.5")
    assert len(read_records(FOLDER)[0]["curves"]["test"]) < 500
    del whole["checksum"]
    path.write_text(json.dumps({**whole, "curves": {key: curve[:-1] for key, curve in whole["curves"].items()}}))
    with pytest.warns(StorageWarning, match="entries"):
        assert read_records(FOLDER) == []


def test_a_damaged_layout_is_named_and_written_again(egt):
    only_record(egt)
    path = FOLDER / "study.json"
    whole = json.loads(path.read_text())
    cells = [{**whole["cells"][0], "settings": None}]
    for change in ({"seeds": "many"}, {"seeds": 0}, {"rule": "best"}, {"cells": cells}, {"sweep": ["noise"]}):
        path.write_text(json.dumps({**whole, **change}))
        assert f"{path} is damaged" in egt("report", 1)
    assert "0 of 1 runs to do" in egt("run s.toml")


def test_no_byte_of_an_archive_changes_a_score_or_ends_in_a_traceback(egt):
    only_record(egt)
    pack_records(FOLDER)
    path, expected, rng = FOLDER / "records.zip", read_records(FOLDER), random.Random(0)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([rng.randrange(256)]) + whole[place + 1 :])
        try:
            with warnings.catch_warnings(action="ignore"):
                assert read_records(FOLDER) in (expected, [])
        except InputError as error:
            assert "records.zip is damaged" in str(error)
