"""Every command's options."""

import tomllib
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from egt_dgl import __version__
from egt_dgl.cli.data_options import add_data_options, names
from egt_dgl.utils.user_code import with_code

Given = dict[str, Any]  # options by name, as far as the user gave them

_COUNT_FLAGS = ("epochs", "layers", "width", "heads", "batch_size", "patience")
_OTHER_FLAGS = ("learning_rate", "dropout", "activation", "fanouts", "precision", "metric", "class_weights")


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _counts(text: str) -> list[int]:
    return [_count(part) for part in text.split(",")]


def _setting(text: str) -> tuple[str, object]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key.replace("-", "_"), None if value == "none" else tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.replace("-", "_"), value


def setting_options(options: Namespace) -> Given:
    flags = {key: value for key in _COUNT_FLAGS + _OTHER_FLAGS if (value := getattr(options, key, None)) is not None}
    return with_code({**dict(options.set), **flags})


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="egt", description="The Expressive Graph Transformer: reproduce it, or train it.")
    parser.add_argument("--version", action="version", version=f"egt_dgl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, about, add in (
        ("run", "run studies, or continue them", _run),
        ("compare", "train an activation beside sigmoid and softmax, and judge the differences", _compare),
        ("report", "rebuild tables and plots from the run records", _report),
        ("data", "list the data sets, fetch them, or print their statistics", _data),
        ("inspect", "show how your data is read, its split and its leaks, without training", _inspect),
        ("train", "train a model on your own data", _train),
        ("predict", "predict with a saved model", _predict),
        ("tune", "search for settings, by validation scores, and write a study file", _tune),
        ("info", "print versions, backends and the data folder", lambda _: None),
        ("check", "prove this machine's kernels against plain PyTorch", partial(_device, backend=False)),
    ):
        add(commands.add_parser(name, help=about, description=about, allow_abbrev=False, conflict_handler="resolve"))
    return parser


def _device(parser: ArgumentParser, backend: bool = True) -> None:
    parser.add_argument("--device", default="auto", type=str.lower, help="auto (default), cpu, cuda, cuda:N or mps")
    if backend:
        backends = ["auto", "cpu", "triton", "dgl", "torch"]
        parser.add_argument("--backend", default="auto", type=str.lower, choices=backends)


def _precision(parser: ArgumentParser) -> None:
    parser.add_argument("--precision", type=str.lower, choices=["float32", "bf16"], help="of training (float32)")


def _settings(parser: ArgumentParser) -> None:
    about = "any setting of a study"
    parser.add_argument("--set", type=_setting, action="append", default=[], metavar="KEY=VALUE", help=about)


def _training(parser: ArgumentParser, backend: bool) -> None:
    """What `train` and `tune` share."""
    add, metrics = (
        parser.add_argument,
        "accuracy, balanced-accuracy, macro-f1, rocauc, ap, rmse, mae, ndcg@K, recall@K, hits@K or mrr",
    )
    add("--metric", metavar="NAME", help=f"what chooses the epoch and the model: {metrics}")
    add("--class-weights", action="store_true", default=None, help="let all classes count equally")
    _settings(parser)
    _device(parser, backend)
    _precision(parser)
    add_data_options(parser)


def _run(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = (
        "table2, table4, table5, noise, hyperparameters, ablation, expressivity, or 'all' for those seven; "
        "table2-controls, table4-controls, table2-leak, gin-protocol, table4-converged, counting, underfitting, "
        "activations, leaderboard, published-recipes, ogb, sampling, tuned; or a TOML file"
    )
    add("studies", nargs="+", metavar="STUDY", help=about)
    add("--datasets", type=names, default=(), metavar="A,B", help="only these")
    add("--models", type=names, default=(), metavar="A,B", help="only these")
    add("--epochs", type=_count, metavar="N", help="a trial run, kept apart from full ones")
    add("--seeds", type=_count, metavar="N", help="run seeds 0 to N - 1")
    add("--graphs", type=Path, action="append", default=[], metavar="FILE", help="add a graph6 file to expressivity")
    _carrying_out(parser)


def _compare(parser: ArgumentParser) -> None:
    add, several = parser.add_argument, partial(parser.add_argument, action="extend", nargs="+")
    add_data_options(parser)
    about = "FILE.py:NAME, or a name such as relu"
    several("--activation", dest="activations", required=True, metavar="WHICH", help=about)
    several("--data", default=[], metavar="NAME_OR_PATH", help="named data sets or files, such as: cora photo")
    add("--seeds", type=_count, metavar="N", help="seeds 0 to N - 1, on every fold or split (default: 5 runs a set)")
    add("--epochs", type=_count, metavar="N")
    _settings(parser)
    add("--no-expressivity", dest="expressivity", action="store_false", help="do not count the 8-node graphs")
    _carrying_out(parser)


def _carrying_out(parser: ArgumentParser) -> None:
    """What `run` and `compare` share."""
    add = parser.add_argument
    add("--jobs", type=_count, metavar="N", help="workers (default: one a core, or up to 4 a GPU)")
    add("--ray", metavar="ADDRESS", help="send the runs to a Ray cluster; 'local' starts one")
    _device(parser)
    _precision(parser)
    add("--out", type=Path, default=Path("results"), metavar="DIR", help="default: results")
    add("--force", action="store_true", help="run again what is already done")
    add("--estimate", action="store_true", help="print what is left to do, and stop")


def _report(parser: ArgumentParser) -> None:
    parser.add_argument("studies", nargs="*", metavar="STUDY", help="names of studies, or folders (default: all)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: results, and results/reference")
    parser.add_argument("--pack", action="store_true", help="move each study's records into one zip file")


def _data(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", default="list", choices=["list", "fetch", "tables"])
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: the paper's eleven")


def _inspect(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="of the split")
    _settings(parser)
    add_data_options(parser)


def _train(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the model")
    about = "replace a model in that folder once the new one is finished, and start an unfinished training again"
    parser.add_argument("--force", action="store_true", help=about)
    parser.add_argument("--resume", action="store_true", help="go on from where the same command was stopped")
    parser.add_argument(
        "--model", help="this network alone: EGT, GCN, GIN, … (default: the best of EGT and cheap methods)"
    )
    about = "deliver the model as it was scored, without learning from the validation and test labels"
    parser.add_argument("--no-refit", dest="refit", action="store_false", help=about)
    parser.add_argument("--auto", action="store_true", help="keep the best by validation of several recipes and models")
    parser.add_argument("--minutes", type=float, metavar="X", help="the time for --auto (default: 10)")
    parser.add_argument("--seed", type=int, default=0)
    for flag in _COUNT_FLAGS:
        parser.add_argument(f"--{flag.replace('_', '-')}", type=_count, metavar="N")
    parser.add_argument("--learning-rate", type=float, metavar="X")
    parser.add_argument("--dropout", type=float, metavar="X")
    parser.add_argument("--activation", metavar="NAME", help="EGT's: sigmoid (default), softmax, …, or FILE.py:NAME")
    parser.add_argument("--fanouts", type=_counts, metavar="N,N", help="train on sampled neighbours, first hop first")
    _training(parser, backend=True)


def _predict(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="DIR", help="from egt train")
    parser.add_argument("--out", type=Path, required=True, metavar="CSV")
    parser.add_argument("--embeddings", type=Path, metavar="CSV", help="also write each node's or graph's vector")
    parser.add_argument("--attention", type=Path, metavar="CSV", help="also write each edge's attention weights")
    parser.add_argument("--explain", type=Path, metavar="CSV", help="also write what weighed most for some nodes")
    parser.add_argument("--explain-ids", type=names, default=(), metavar="A,B", help="those nodes")
    parser.add_argument("--pairs", type=Path, metavar="CSV", help="for a link model, the pairs to score")
    parser.add_argument("--top", type=_count, default=10, metavar="N", help="else its suggestions for each node (10)")
    parser.add_argument("--activation", metavar="FILE.py:NAME", help="your own, if the model was trained with it")
    _device(parser, backend=False)
    add_data_options(parser, labels=False)


def _tune(parser: ArgumentParser) -> None:
    parser.add_argument("--datasets", type=names, default=(), metavar="A,B", help="named sets, in place of your data")
    parser.add_argument("--models", "--model", type=names, default=("EGT",), metavar="A,B", help="default: EGT")
    parser.add_argument("--out", type=Path, default=Path("tuned.toml"), metavar="TOML", help="default: tuned.toml")
    parser.add_argument("--force", action="store_true", help="write to a file that exists, and keep a copy of it")
    parser.add_argument("--append", action="store_true", help="add these data sets to the file, and keep those in it")
    parser.add_argument("--journal", type=Path, default=Path("results/tuning"), metavar="DIR", help="(results/tuning)")
    for flag, default in (("trials", 40), ("max-epochs", 500), ("max-width", 256), ("max-layers", 6)):
        parser.add_argument(f"--{flag}", type=_count, default=default, metavar="N", help=f"default: {default}")
    _training(parser, backend=False)
