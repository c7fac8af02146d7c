import tomllib
from pathlib import Path

import pandas as pd
from support import write_communities

from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.splits import split_items
from egt_dgl.settings import Settings
from egt_dgl.training.node_feed import NodeFeed

TUNE = "tune --edges edges.csv --nodes nodes.csv --label group --max-epochs 20 --max-width 32 --max-layers 2"


def test_a_search_resumes_sees_no_test_item_and_writes_a_study(egt, monkeypatch):
    test = set(split_items(read_dataset(**write_communities("."), label="group"), Settings(), 0).test)
    seen, embed = set(), NodeFeed.embed
    monkeypatch.setattr(NodeFeed, "embed", lambda feed, model, items: seen.update(items) or embed(feed, model, items))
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
