"""Writes `COMMIT.zip`: what a released commit stores for its users. It is kept as a record of how.

    git worktree add ../released COMMIT && pip install ../released
    python tests/released/write.py COMMIT

Each archive holds small random graphs as CSV (`data/`), saved models with their predictions (`models/`), and a study
with its records (`study.toml`, `results/study/`). That of 68d00d8 has tuning journals (`results/tuning/`). That of
aa55489 has its records packed, and interrupted trainings (`stopped/`). That of 4776546 has those too, and ensembles in
which every candidate takes part. `commands.json` lists the commands.
"""

import contextlib
import json
import shlex
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import networkx as nx
import numpy as np
import pandas as pd

from egt_dgl.cli import main

NODES = "--edges data/edges.csv --nodes data/nodes.csv"
FLAGS = "--edges data/edges.csv --nodes data/flags.csv"
GRAPHS = "--edges data/bonds.csv --nodes data/atoms.csv --graphs data/molecules.csv"
TASKS = {
    "node": (NODES, "--label group --ignore amount", ""),
    "graph": (GRAPHS, "--label kind", ""),
    "link": (NODES, "--task link --ignore group", "--pairs data/pairs.csv"),
}
SMALL = "--width 4 --heads 2 --layers 2 --epochs 6 --learning-rate 0.05 --set eigenvectors=2"
VARIANTS = [
    *((model, task, "edges", "--edge-features length,bond") for model in ("EGT", "GIN") for task in TASKS),
    ("EGT-softmax", "node", "edges", "--edge-features length,bond"),
    ("EGT", "node", "options", "--set score_bias=true --set aggregate_scale=0.5 --set pre_norm=true --set eps=0.2"),
    ("EGT", "node", "degree", "--set aggregate=times-degree --set scale=heads"),
    ("EGT", "graph", "normalised", "--set aggregate=normalised --set readout=sum --set virtual_node=false"),
    ("EGT", "node", "sampled", "--fanouts 2,2 --batch-size 8"),
    ("GCN", "node", "sampled", "--fanouts 2,2 --batch-size 8"),
    *((model, "node", "directed", "--directed --set self_loops=false") for model in ("GCN", "GAT", "GraphSAGE")),
    ("GCN", "node", "ignored", "--set pre_norm=true"),
]
STUDY = """
datasets = ["mixed", "flags", "molecules"]
models = ["GCN", "GATv2", "Graphormer", "MLP", "EGT", "sampled"]
seeds = 2

[settings]
width = 4
heads = 2
epochs = 3

[model.Graphormer]
except_on = ["mixed", "flags"]

[model.sampled]
base = "GraphSAGE"
fanouts = [2, 2]
except_on = ["flags", "molecules"]

[settings_for.molecules]
folds = 2

[data.mixed]
edges = "data/edges.csv"
nodes = "data/nodes.csv"
label = "group"

[data.flags]
edges = "data/edges.csv"
nodes = "data/flags.csv"
label = "group"

[data.molecules]
edges = "data/bonds.csv"
nodes = "data/atoms.csv"
graphs = "data/molecules.csv"
label = "kind"
edge_features = ["length", "bond"]
"""
TUNING = "--label group --models EGT,GCN --max-epochs 4 --max-width 8 --max-layers 2"


def random_tree(size, rng):
    """Each later node's parent. No eigenvalue repeats, as its eigenvectors would then depend on the processor."""
    while True:
        parents = rng.integers(np.arange(1, size))
        tree = nx.Graph(list(enumerate(parents, 1)))
        if np.diff(nx.normalized_laplacian_spectrum(tree)).min() > 0.01:
            return parents


def write_data(folder):
    rng, n = np.random.default_rng(0), 30
    folder.mkdir()

    def write(name, **columns):
        pd.DataFrame(columns).round(3).to_csv(folder / f"{name}.csv", index=False)

    def edge_columns(count):
        return {"length": rng.random(count), "bond": rng.choice(["single", "double"], count)}

    group = np.array(["a", "b", "c"])[np.arange(n) % 3]
    colour = rng.choice(["red", "green", "blue"], n)
    x, y, amount = rng.normal(size=(3, n))
    write("nodes", id=range(n), x=x + (group == "a"), y=y, colour=colour, amount=amount, group=group)
    flags = {f"flag{i}": (rng.random(n) < 0.15).astype(int) for i in range(6)}
    write("flags", id=range(n), **flags, town=rng.choice(list("pqrstu"), n), group=group)
    pairs = [(v, int(u)) for v in range(1, n) for u in rng.choice(v, min(v, 2), replace=False)]
    write("edges", source=[v for v, _ in pairs], target=[u for _, u in pairs], **edge_columns(len(pairs)))
    write("pairs", source=range(10), target=range(29, 19, -1))

    sizes = rng.integers(4, 8, 20)
    graph, starts = np.repeat(np.arange(20), sizes), np.repeat(sizes.cumsum() - sizes, sizes)
    write("atoms", id=range(len(graph)), graph=graph, element=rng.choice(["C", "N", "O"], len(graph)))
    later = np.flatnonzero(np.arange(len(graph)) > starts)
    parents = np.concatenate([random_tree(size, rng) for size in sizes]) + starts[later]
    write("bonds", source=later, target=parents, **edge_columns(len(later)))
    write("molecules", graph=range(20), kind=np.where(sizes > 5, "large", "small"))


def egt(line):
    assert main(shlex.split(line)) == 0, line
    return line


def write_model(name, model, files, options, predict_options="", predict_files=None):
    train = egt(f"train {files} {f'--model {model}' if model else ''} {SMALL} {options} --out models/{name}")
    predict = f"predict models/{name} {predict_files or files} {predict_options}".strip()
    egt(f"{predict} --out models/{name}/predictions.csv --embeddings models/{name}/embeddings.csv")
    return {name: {"train": train, "predict": predict}}


def write_68d00d8():
    write_data(Path("data"))
    models = {}
    known = import_module("egt_dgl.nn.architectures").MODELS
    plain = [(model, task, "", "") for model, architecture in known.items() for task in architecture.tasks]
    for model, task, variant, options in plain + VARIANTS:
        files, labels, predict_options = TASKS[task]
        name = f"{model}-{task}-{variant}".rstrip("-")
        models |= write_model(name, model, files, f"{labels} {options}", predict_options)
    models |= write_model("EGT-node-flags", "EGT", FLAGS, "--label group")
    models |= write_model("EGT-node-regression", "EGT", NODES, "--label amount --regression")
    Path("study.toml").write_text(STUDY.lstrip())
    run = egt("run study.toml --jobs 1")
    tune = {name: f"tune {files} {TUNING} --out {name}.toml" for name, files in (("mixed", NODES), ("flags", FLAGS))}
    for line in tune.values():
        egt(f"{line} --trials 2")
    Path("commands.json").write_text(json.dumps({"models": models, "run": run, "tune": tune}, indent=1))


def write_stopped(name, line):
    """The training that `line` describes, with Ctrl-C in its fourth epoch."""
    trials = import_module("egt_dgl.training.trials")
    step = trials.Fitting.step

    def stopping(fitting):
        if len((getattr(fitting, "standing", None) or fitting.state).curves.get("loss", ())) == 3:
            raise KeyboardInterrupt
        step(fitting)

    line = line.replace("models/", "stopped/")
    with patch.multiple(trials, STORE_EVERY=0, STORING_SHARE=1e9), patch.object(trials.Fitting, "step", stopping):
        assert main(shlex.split(line)) == 130
    return {name: line}


def write_aa55489():
    write_data(Path("data"))
    light, still = "--set linear_skip=true --set degree_power=0.5", "--set dropout=0 --set feature_dropout=0"
    shop = "--edges data/edges.csv"
    models, stopped = {}, {}
    for name, model, files, options in (
        ("light", "EGT", NODES, f"--label group {light} {still} --set optimiser=adamw --set weight_decay=0.1"),
        ("walks", "GT", GRAPHS, f"--label kind --set random_walks=3 --batch-size 4 --set batch_norm=false {still}"),
        ("directed", "EGT", NODES, f"--task link --ignore group --directed {still}"),
        ("sampled", "EGT", NODES, f"--label group --fanouts 2,2 --batch-size 8 {still}"),
        ("bipartite", "EGT", shop, "--bipartite --metric mrr"),
        ("targets", "GIN", NODES, "--label amount,y --regression"),
        ("flags", "GCN", FLAGS, "--label flag0,flag1 --metric accuracy"),
        ("folds", "EGT", GRAPHS, "--label kind --set folds=2"),
        ("auto", "EGT", NODES, "--label group --auto"),
    ):
        models |= write_model(name, model, files, options)
        if still in options:
            stopped |= write_stopped(name, models[name]["train"])
    Path("study.toml").write_text(STUDY.lstrip())
    run = egt("run study.toml --jobs 1")
    import_module("egt_dgl.records").pack_records(Path("results/study"))
    Path("commands.json").write_text(json.dumps({"models": models, "stopped": stopped, "run": run}, indent=1))


def write_further_data(folder):
    """A table with dates and free text, the same graph under other ids, and molecules."""
    rng, nodes, edges = np.random.default_rng(1), pd.read_csv(folder / "nodes.csv"), pd.read_csv(folder / "edges.csv")
    joined = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(900)[:30], "D")
    words = ["red", "fox", "old", "map", "blue", "sea", "dry", "leaf", "tall", "oak", "new", "moon"]
    notes = [" ".join(rng.choice(words, 6)) for _ in range(30)]
    nodes.assign(joined=joined, note=notes).to_csv(folder / "dated.csv", index=False)
    nodes.assign(id=nodes["id"] + 100).to_csv(folder / "other-nodes.csv", index=False)
    (edges[["source", "target"]] + 100).to_csv(folder / "other-edges.csv", index=False)
    cores = ["c1ccccc1", "C1CCOC1", "c1ccncc1", "C1CC2CCC1C2", "c1cc[nH]c1", "C1CCNCC1", "c1ccc2ccccc2c1", "C1CC1"]
    smiles = [tail + core for core in cores for tail in ("C", "OC", "NC(=O)", "C[C@H](N)", "ClCC")]
    value = (np.char.str_len(smiles) + rng.normal(size=len(smiles))).round(3)
    pd.DataFrame({"smiles": smiles, "value": value}).to_csv(folder / "smiles.csv", index=False)


def with_every_candidate(contest, network, with_labels=True):
    results = [network, *(x.result for x in contest.attempts if x.result and (with_labels or not x.method.uses_labels))]
    with patch("egt_dgl.training.held_out.fit_weights", lambda *_: np.full(len(results), 1 / len(results))):
        return contest.held_out.blended(results)


def write_4776546():
    write_data(Path("data"))
    write_further_data(Path("data"))
    still, dated = "--set dropout=0 --set feature_dropout=0", "--edges data/edges.csv --nodes data/dated.csv"
    other, molecules = "--edges data/other-edges.csv --nodes data/other-nodes.csv", "--graphs data/smiles.csv"
    models, stopped = {}, {}
    few_trees = patch.multiple("egt_dgl.methods.learners", _MOST_TREES=3, _MOST_ROUNDS=3)
    with few_trees, patch("egt_dgl.training.contest.Contest.choose", with_every_candidate):
        for name, files, options, predict_files in (
            ("classes", NODES, "--label group", None),
            ("other-graph", NODES, "--label group --metric macro-f1 --class-weights", other),
            ("unrefitted", NODES, "--label group --directed --no-refit", None),
            ("dated", dated, "--label group", None),
            ("targets", NODES, "--label amount,y --regression", None),
            ("flags", FLAGS, "--label flag0,flag1 --metric accuracy --class-weights", None),
            ("graphs", GRAPHS, "--label kind --edge-features length,bond", None),
            ("molecules", molecules, "--smiles smiles --label value --regression", None),
            ("links", NODES, "--task link --ignore group", None),
            ("bipartite", "--edges data/edges.csv", "--bipartite", None),
        ):
            models |= write_model(name, None, files, options, predict_files=predict_files)
    for name, files, options in (
        ("network", NODES, "--label group"),
        ("network-dated", dated, "--label group"),
        ("network-graphs", GRAPHS, "--label kind --batch-size 4 --set batch_norm=false"),
        ("network-molecules", molecules, "--smiles smiles --label value --regression --set batch_norm=false"),
        ("network-links", NODES, "--task link --ignore group"),
    ):
        models |= write_model(name, "EGT", files, f"{options} {still} --no-refit")
        stopped |= write_stopped(name, models[name]["train"])
    Path("study.toml").write_text(STUDY.lstrip())
    run = egt("run study.toml --jobs 1")
    for page in Path().rglob("report.html"):  # nothing reads them, and they are large
        page.unlink()
    Path("commands.json").write_text(json.dumps({"models": models, "stopped": stopped, "run": run}, indent=1))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        {"68d00d8": write_68d00d8, "aa55489": write_aa55489, "4776546": write_4776546}[archive.name]()
        shutil.make_archive(str(archive), "zip")
