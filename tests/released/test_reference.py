"""`make reference` finds every committed run done, as far as its data sets are at hand."""

import re
import subprocess

import pytest
from support import ROOT, needs_real_data

from egt_dgl.records.runs import RecordIndex, read_records
from egt_dgl.reports.reproduction import PLANNED_SEEDS
from egt_dgl.studies.plan import RunOptions, make_plan
from egt_dgl.studies.spec import built_in_studies, find_study, parse_study, read_toml

REFERENCE = ROOT / "results" / "reference"


def check(wanted):
    """On the data sets that `wanted` accepts, each committed record makes exactly one of the planned runs done."""
    loaded, found = {}, set()
    for name in built_in_studies():
        study = parse_study(read_toml(find_study(name)), find_study(name))
        datasets = tuple(filter(wanted, study.datasets))
        if not datasets:
            continue
        committed = {record["id"] for record in read_records(REFERENCE / name) if record["dataset"] in datasets}
        runs = make_plan(
            study, REFERENCE, RunOptions(datasets=datasets, seeds=PLANNED_SEEDS.get(name)), loaded=loaded
        ).runs
        done = [run for run in runs if committed.intersection(run.related_ids)]
        assert len(done) == len(committed), name
        index = RecordIndex(REFERENCE / name)
        assert all(index.reuse(run.related_ids, run.is_done_by) for run in done)
        found |= committed
    return found


def test_make_runs_every_study_with_the_planned_seeds():
    planned = subprocess.check_output(["make", "-n", "reference", "VENV="], cwd=ROOT, text=True)
    commands = re.findall(r"egt run ([\w -]+?)(?: --seeds (\d+))? --out", planned)
    found = {name: int(seeds) if seeds else None for names, seeds in commands for name in names.split()}
    assert found == {name: PLANNED_SEEDS.get(name) for name in built_in_studies()}


def test_on_the_bundled_data():
    assert check(lambda name: name in ("MUTAG", "Cora"))


@needs_real_data
def test_on_all_data():
    pytest.importorskip("ogb")
    found = check(lambda name: name != "Flickr")  # which the reference has not run
    counted = re.search(r"([\d,]+) runs of one thread", (REFERENCE / "README.md").read_text(encoding="utf-8"))
    assert f"{len(found):,}" == counted.group(1)
