"""`egt run`, with its runs in this process."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.image import imread
from support import needs_dgl, needs_real_data, write_communities

from egt_dgl.studies import run, workers
from egt_dgl.studies.spec import built_in_studies, find_study, read_study

STUDY = 'datasets = ["Cora"]\nmodels = ["EGT"]\nseeds = 2\n[settings]\nepochs = 2\nwidth = 16\n'
LAYER = """
import dgl.nn
def Mine(width, aggregator="mean"):
    return dgl.nn.SAGEConv(width, width, aggregator)
"""
OWN = (
    STUDY.replace('["EGT"]', '["Mine", "EGT"]')
    + '[model.Mine]\nlayer = "mine.py:Mine"\noptions = {aggregator = "gcn"}\n'
)


def summary(study="s"):
    return pd.read_csv(f"results/{study}/summary.csv", dtype={"settings": "string"}).fillna({"settings": ""})


def records(study="s"):
    return {path.name: path.read_bytes() for path in Path(f"results/{study}/records").iterdir()}


@pytest.mark.parametrize("name", built_in_studies())
def test_built_in_studies_are_valid(name):
    study = read_study(find_study(name))
    assert {cell.model for cell in study.cells()} == set(study.models)


def test_the_help_names_every_built_in_study(egt, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit):
        egt("run --help")
    assert set(built_in_studies()) <= set(re.findall(r"[\w-]+", capsys.readouterr().out))


def test_the_estimate_allows_for_early_stopping(egt):
    def minutes(settings):
        Path("s.toml").write_text(f'datasets = ["Cora"]\nmodels = ["EGT"]\nseeds = 100\n[settings]\n{settings}')
        return int(re.search(r"Roughly (\d+) min", egt("run s.toml --estimate --jobs 1"))[1])

    assert minutes("epochs = 2000\npatience = 100") == minutes("epochs = 200") < minutes("epochs = 2000")
    assert minutes("epochs = 50\npatience = 100") == minutes("epochs = 50")


def test_table2_beside_the_paper(egt):
    printed = egt("run TABLE2 --datasets mutag --models egt-TANH --epochs 1")
    row = summary("table2").iloc[0]
    assert list(row.index[:9]) == ["dataset", "model", "accuracy", "std", "runs", "paper", "gin", "fold_best", "train"]
    assert (row["model"], row["runs"], row["paper"], row["settings"]) == ("EGT-tanh", 5, 97.3, "epochs=1")
    runs = pd.read_csv("results/table2/runs.csv")
    assert (
        set(runs["backend"]) == {"cpu"} and f"{runs['accuracy'].mean():.2f} ± {runs['accuracy'].std():.2f}" in printed
    )


@pytest.mark.parametrize(("options", "left"), [("--epochs 1 --seeds 1", 40), ("", 39)])
def test_a_short_trial_shows_what_was_run_and_how_to_go_on(egt, monkeypatch, options, left):
    keys = ("loss", "train", "validation", "validation_loss", "test")
    monkeypatch.setattr(run, "fit", lambda model, *_: dict.fromkeys(keys, [50.0] * model.settings.epochs))
    printed, page = egt(f"run table2 --datasets MUTAG --models EGT {options}"), Path("results/table2/table.md")
    head, _, row = [line for line in page.read_text().splitlines() if line.startswith("|")]
    assert head.split() == ["|", "model", "|", "MUTAG", "|"] and "(98.38) [85.09]" in row
    assert re.search(r"MUTAG +EGT +[\d.]+ ± [\d.]+ +98.38 +85.09 +5\n", printed)
    for text in (printed, page.read_text()):
        assert "not run" not in text and "our own figure from the whole study" in text
        assert re.search(f"{left} of the study's 40 cells.*`egt run table2`", text)


@needs_dgl
def test_filtered_runs_add_up_and_other_settings_stay_apart(egt):
    Path("s.toml").write_text(STUDY.replace('["EGT"]', '["EGT", "GCN"]'))
    assert "1 of 2, incomplete" in egt("run s.toml --models EGT --seeds 1")
    first = records()
    assert "3 of 4 runs to do" in egt("run s.toml")
    full = summary()
    egt("run s.toml --models EGT --epochs 1")
    egt("run s.toml --models EGT --backend dgl --seeds 1")
    assert first.items() <= records().items()
    pd.testing.assert_frame_equal(summary()[:2], full)
    assert summary()["settings"].tolist() == ["", "", "backend=dgl", "epochs=1"]
    egt("run s.toml --force")
    assert not first.items() <= records().items()
    pd.testing.assert_frame_equal(summary()[:2], full)


def test_studies_share_runs_but_not_with_the_reference(egt, rendered):
    Path("s.toml").write_text(STUDY)
    Path("t.toml").write_text(STUDY + "[sweep]\nnoise = [0, 0.2]\n")
    egt("run s.toml --out results/reference")
    assert "2 of 2 runs to do" in egt("run s.toml")
    assert "2 of 4 runs to do" in egt("run t.toml")
    assert summary("t")["noise"].tolist() == [0, 0.2] and summary("t")["accuracy"][0] == summary()["accuracy"][0]
    assert Path("results/t/figure.pdf").read_bytes().startswith(b"%PDF") and Path("results/t/figure.png").exists()


def test_a_legend_of_long_names_is_not_cut_off(egt, rendered):
    names = [f"A-model-with-a-long-name-{index}" for index in range(3)]
    variants = "".join(f'[model.{name}]\nbase = "EGT"\n' for name in names)
    Path("s.toml").write_text(STUDY.replace('["EGT"]', json.dumps(names)) + "[sweep]\nnoise = [0]\n" + variants)
    egt("run s.toml --seeds 1")
    assert (imread("results/s/figure.png")[:, [0, 1, 2, -3, -2, -1]] == 1).all()


@needs_dgl
def test_an_own_layer_on_own_data(egt):
    write_communities("sub")
    Path("sub/mine.py").write_text(LAYER)
    data = '[data.Cora]\nedges = "edges.csv"\nnodes = "nodes.csv"\nlabel = "group"\n'
    Path("sub/s.toml").write_text((OWN + data).replace("Cora", "Ours"))
    egt("run sub/s.toml")
    Path("sub/mine.py").write_text(LAYER + "# edited\n")
    assert "2 of 4 runs to do" in egt("run sub/s.toml")
    write_communities("sub", seed=1)
    assert "4 of 4 runs to do" in egt("run sub/s.toml")
    assert summary()["runs"].tolist() == [2] * 5 and (summary()["settings"] == "").sum() == 2


def test_a_study_can_extend_a_built_in_one(egt):
    write_communities(".")
    data = '[data.Ours]\nedges = "edges.csv"\nnodes = "nodes.csv"\nlabel = "group"\n'
    Path("s.toml").write_text(f'extends = "table5"\ndatasets = ["Ours"]\nseeds = 1\n[settings]\nepochs = 2\n{data}')
    egt("run s.toml")
    assert len(summary()) == 10 and summary()["paper"].isna().all()
    assert all(json.loads(record)["settings"]["fanouts"] == [5, 15] for record in records().values())


@needs_dgl
def test_a_failed_run_stops_no_other(egt):
    Path("s.toml").write_text(OWN)
    Path("mine.py").write_text("def Mine(width, aggregator):\n    raise RuntimeError('broken layer')")
    printed = egt("run s.toml", 1)
    assert "Mine on Cora, seed 1 failed" in printed and "broken layer" in printed
    assert summary()["model"].tolist() == ["EGT"]


def test_missing_data_is_named_after_the_rest_has_run(egt, monkeypatch):
    monkeypatch.setenv("EGT_DATA", "empty")
    Path("s.toml").write_text(STUDY.replace('["Cora"]', '["Flickr", "Cora"]'))
    last = egt("run s.toml", 1).splitlines()[-1]
    assert "Flickr" in last and "https://data.dgl.ai/dataset/flickr.zip" in last and "empty/flickr" in last
    assert (
        summary()["dataset"].tolist() == ["Cora"]
        and "1 of the study's 2 cells, on Flickr" in Path("results/s/table.md").read_text()
    )


@needs_real_data
def test_a_study_on_official_splits(egt):
    study = (
        'datasets = ["Cora", "Minesweeper"]\nmodels = ["MLP"]\nseeds = 1\n[data.Cora]\npath = "Cora"\nsplit = "public"'
    )
    Path("s.toml").write_text(study + "\n[settings]\nepochs = 1\nwidth = 8")
    egt("run s.toml")
    assert summary()[["dataset", "runs", "metric"]].to_numpy().tolist() == [
        ["Cora", 1, "accuracy"],
        ["minesweeper", 10, "rocauc"],
    ]


def test_a_full_disk_loses_nothing_finished(egt, monkeypatch):
    Path("s.toml").write_text(STUDY)
    write = Path.write_text

    def fills_up(path, text, **options):
        if '"seed":1' in text:
            write(path, text[:20])
            raise OSError(28, "No space left on device")
        return write(path, text, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", fills_up)
        assert "No space left on device" in egt("run s.toml", 1)
    assert len(records()) == 1 and "1 of 2 runs to do" in egt("run s.toml")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("sedes = 1\n" + STUDY, "", "unknown key 'sedes'; choose from: extends, title"),
        (STUDY + "depth = 2", "", "[settings]: unknown key 'depth'; choose from: width"),
        (STUDY + "heads = 5", "", "width (16) must be a multiple of heads (5)"),
        (STUDY + "dropout = 2", "", "dropout = 2"),
        (STUDY + "virtual_node = true", "", "virtual_node is for graph tasks"),
        (STUDY + "[sweep]\nlayers = [2, 0]", "", "layers = 0"),
        (STUDY + "[model.EGTT]\nlayers = 1", "", "unknown model 'EGTT'; choose from: GCN"),
        (STUDY + "[data.X]\negdes = 'e.csv'", "", "unknown key 'egdes'"),
        (STUDY.replace("Cora", "Kora"), "", "unknown data set 'Kora'; choose from: MUTAG"),
        (STUDY.replace('"EGT"', '"EGT", "Graphormer"'), "", "Graphormer is for graph tasks"),
        (STUDY + "[oops", "", "s.toml: cannot be read"),
        (OWN, "", "mine.py: cannot be read"),
        ('baselines = ["GCN"]\n' + STUDY, "", "unknown baseline 'GCN'; choose from: EGT"),
        (STUDY + 'activation = "gelu"', "", "activation = 'gelu': choose from: sigmoid"),
        (STUDY + 'activation = "mine.py:f"', "", "mine.py: cannot be read"),
        (STUDY, "./sub/../s.toml", "would share the folder"),
        (STUDY, "--models GCN", "unknown model 'GCN'; choose from: EGT"),
        (STUDY, "--device tpu", "unknown device 'tpu'"),
        (STUDY, "--device cuda:99", "torch sees"),
    ],
)
def test_mistakes_are_refused_before_any_training(egt, monkeypatch, text, options, message):
    monkeypatch.delattr(workers, "execute")
    Path("s.toml").write_text(text)
    Path("sub").mkdir()
    assert message in egt(f"run s.toml {options}", 1)
    assert not Path("results").exists()


def test_ignored_settings_are_named_unless_another_model_reads_them(egt, recwarn):
    text = STUDY.replace('["EGT"]', '["GCN", "GAT"]') + "heads = 2\npre_norm = true\n[model.GCN]\nffn_ratio = 3"
    Path("s.toml").write_text(text)
    Path("t.toml").write_text('extends = "table2"\ndatasets = ["MUTAG"]\nmodels = ["Graphormer"]')
    egt("run s.toml t.toml --estimate")
    for name in built_in_studies():
        read_study(find_study(name))
    assert [str(warning.message) for warning in recwarn if "ignore" in str(warning.message)] == [
        "s.toml: [settings]: all of the study's models ignore these settings: pre_norm",
        "s.toml: [model.GCN]: GCN ignores these settings: ffn_ratio",
    ]


def test_the_wl_kernel_gives_the_reference_which_grakel_computed(egt):
    egt("run table2-controls --datasets MUTAG --models wl-svm")
    assert summary("table2-controls")["accuracy"][0] == pytest.approx(85.65, abs=0.01)


def test_data_and_info(egt, monkeypatch):
    monkeypatch.setenv("EGT_DATA", "empty")
    listing = " ".join(egt("data").split())
    assert (
        "Flickr node missing" in listing
        and "MUTAG 188 17.93 57.52 7 2" in listing
        and "Cora 2,708 10,556 1,433 7" in listing
    )
    assert "ms_academic_cs.npz" in egt("data fetch cs", 1)
    assert "cpu, " in egt("info")
