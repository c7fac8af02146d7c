import tomllib
from pathlib import Path

import pandas as pd
import pytest
from support import write_communities

from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.splits import split_items
from egt_dgl.records.runs import read_records
from egt_dgl.settings import Settings
from egt_dgl.tasks.node_loader import NodeLoader

TUNE = "tune --edges edges.csv --nodes nodes.csv --label group --max-epochs 20 --max-width 32 --max-layers 2"


def test_a_search_resumes_sees_no_test_item_and_writes_a_study(egt, monkeypatch):
    test = set(split_items(read_dataset(**write_communities("."), label="group"), Settings(), 0).test)
    seen, embed = set(), NodeLoader.embed
    monkeypatch.setattr(
        NodeLoader, "embed", lambda loader, model, items: seen.update(items) or embed(loader, model, items)
    )
    egt(f"{TUNE} --trials 7 --out sub/whole.toml --journal whole")
    egt(f"{TUNE} --trials 3 --out sub/parts.toml")
    egt(f"{TUNE} --trials 7 --out sub/parts.toml")
    assert Path("sub/parts.toml").read_text() == Path("sub/whole.toml").read_text()
    assert len(seen) == 24 and not seen & test
    assert "learning_rate" in tomllib.loads(Path("sub/parts.toml").read_text())["settings_for"]["edges"]["EGT"]
    egt("run sub/parts.toml")
    assert len(seen) == 48 and seen >= test  # all three seeds took the search's split
    assert pd.read_csv("results/parts/summary.csv")["runs"].tolist() == [3]


def test_it_spares_a_file_of_the_users(egt):
    Path("tuned.toml").write_text("mine = 1")
    assert "egt tune did not write it" in egt("tune --datasets Cora", 1)
    assert Path("tuned.toml").read_text() == "mine = 1"


def test_a_file_that_holds_more_than_the_journal_gives_is_never_lost(egt, monkeypatch):
    write_communities(".")
    tune, out = f"{TUNE} --max-epochs 2 --trials 2", Path("tuned.toml")
    egt(tune)
    first = out.read_text()
    for other in ("--trials 1", "--max-epochs 4", "--models GCN", "--set heads=2"):
        assert "holds another search" in egt(f"{tune} {other}", 1)
    assert out.read_text() == first and len(list(Path("results/tuning").iterdir())) == 1
    out.write_text(edited := first + "# a note\n")
    assert "edits" in egt(tune, 1)
    assert "kept as tuned-old1.toml" in egt(f"{tune} --force")
    assert out.read_text() == first and Path("tuned-old1.toml").read_text() == edited

    monkeypatch.setattr("egt_dgl.cli.tune.announce", lambda _: out.write_text(edited))  # as the search starts
    assert "edits" in egt(tune, 1) and out.read_text() == edited
    assert "kept as tuned-old2.toml" in egt("tune --datasets Cora --trials 1 --max-epochs 1 --max-width 8 --append")
    assert Path("tuned-old2.toml").read_text() == edited


def test_a_damaged_journal_is_named_and_kept(egt):
    write_communities(".")
    egt(tune := f"{TUNE} --max-epochs 2 --trials 2")
    (journal,) = Path("results/tuning").iterdir()
    whole = journal.read_bytes()
    lines = whole.splitlines(keepends=True)
    for damaged in (
        whole[:700] + bytes(300) + whole[1000:],
        b"".join(lines[1:]),
        b"".join(lines[:1] + lines[2:]),
        b"".join(lines[:3] + lines[4:]),
        whole.replace(b'"settings":{"layers":', b'"settings":{"layers":1'),
        whole.replace(b'"values":[', b'"values":[NaN],"was":['),
        whole.replace(b'"op_code":6', b'"op_code":66'),
        b"a text\n",
    ):
        journal.write_bytes(damaged)
        assert f"{journal} is damaged" in egt(tune, 1) and journal.read_bytes() == damaged


def test_the_study_names_an_own_activation_from_where_it_lies(egt):
    write_communities(".")
    Path("mine.py").write_text("def square(scores):\n    return scores * scores")
    egt(f"{TUNE} --max-epochs 2 --trials 1 --set activation=mine.py:square --out sub/t.toml")
    egt("run sub/t.toml --seeds 1")
    assert read_records(Path("results/t"))[0]["settings"]["activation"].startswith("mine.py:square@")


def test_append_keeps_the_earlier_search_however_the_file_was_saved(egt):
    write_communities(".")
    out, cora = Path("tuned.toml"), "tune --datasets Cora --trials 1 --max-epochs 2 --max-width 32 --append"
    egt(f"{TUNE} --trials 1 --append")
    first = out.read_text()
    out.write_text(first, encoding="utf-8-sig", newline="\r\n")
    assert "compares EGT; give the same --models" in egt(f"{cora} --models GCN", 1)
    egt(cora)
    text, before, after = out.read_text(), tomllib.loads(first), tomllib.loads(out.read_text())
    assert text.startswith(first.partition("\n\n")[0]) and "--max-epochs 2 " in text
    assert after["datasets"] == ["edges", "Cora"] and after["data"] == before["data"]
    assert after["settings_for"]["edges"] == before["settings_for"]["edges"]
    assert after["settings_for"]["Cora"]["EGT"]["epochs"] <= 2
    assert "already holds Cora" in egt(cora, 1) and out.read_text() == text


def finished_trials():
    return next(Path("results/tuning").glob("*.log")).read_bytes().count(b'"state":1,')


@pytest.mark.parametrize("appended", [b"", b'{"op_code":0,"worker_id":"w","study_name":"EGT","directions":[2]}\n'])
def test_a_torn_journal_and_a_stale_lock_stop_nothing(egt, appended):
    """Release 0.1.0 appended to a torn record, and its lock was a link that could dangle."""
    write_communities(".")
    egt(f"{TUNE} --trials 3 --out whole.toml --journal whole")
    egt(f"{TUNE} --trials 2")
    (journal,) = Path("results/tuning").iterdir()
    journal.write_bytes(journal.read_bytes() + b'{"op_code":4,"worker_id":"a' + appended)
    Path(f"{journal}.lock").symlink_to(journal)
    egt(f"{TUNE} --trials 3")
    assert finished_trials() == 3 and Path("tuned.toml").read_text() == Path("whole.toml").read_text()


def test_a_full_disk_costs_only_the_trial_under_way(egt):
    resource = pytest.importorskip("resource")
    write_communities(".")
    egt(f"{TUNE} --trials 1")
    size, limits = next(Path("results/tuning").iterdir()).stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 700, limits[1]))
    try:
        printed = egt(f"{TUNE} --trials 2", 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ".log: File too large" in printed and finished_trials() == 1
    egt(f"{TUNE} --trials 2")
    assert finished_trials() == 2


def test_the_metric_steers_the_search_and_the_study(egt):
    write_communities(".")
    egt(f"{TUNE} --trials 1 --metric macro_f1 --set linear_skip=true")
    egt("run tuned.toml --seeds 1")
    summary = pd.read_csv("results/tuned/summary.csv").iloc[0]
    assert summary["metric"] == "macro-f1" and pd.isna(summary["accuracy"]) and summary["score"] > 0


def test_the_study_finds_several_files_of_edges_from_its_own_folder(egt):
    header, *rows = write_communities(".")["edges"].read_text().splitlines()
    for name, half in (("a.csv", rows[::2]), ("b.csv", rows[1::2])):
        Path(name).write_text("\n".join([header, *half]))
    data = "--edges a.csv --edges b.csv --nodes nodes.csv --label group"
    egt(f"tune {data} --trials 1 --max-epochs 1 --max-width 8 --out sub/t.toml")
    (source,) = tomllib.loads(Path("sub/t.toml").read_text())["data"].values()
    assert (source["edges"], source["nodes"]) == (["../a.csv", "../b.csv"], "../nodes.csv")
    assert "3 of 3 runs to do" in egt("run sub/t.toml --estimate")
