"""This module declares every command's options."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from egt_dgl import __version__
from egt_dgl.cli.data_options import add_data_options, add_write_options, names
from egt_dgl.cli.shared_arguments import add_device, add_settings, add_training, positive_integer
from egt_dgl.cli.study_arguments import add_compare, add_data, add_report, add_run, add_tune
from egt_dgl.utils.user_code import with_code

Given = dict[str, Any]  # options by name, as far as the user gave them

_COUNT_FLAGS = {
    "epochs": "the most epochs for which the network trains",
    "layers": "the number of message-passing layers",
    "width": "the size of each node's hidden vector",
    "heads": "the number of attention heads",
    "batch_size": "the nodes, graphs or links in a step of training",
    "patience": "stop after so many epochs without a better validation score",
}
_OTHER_FLAGS = ("learning_rate", "dropout", "activation", "fanouts", "precision", "metric", "class_weights")


def _counts(text: str) -> list[int]:
    return [positive_integer(part) for part in text.split(",")]


def setting_options(options: Namespace) -> Given:
    """Gather the settings that the user gave, by --set or by their own flags."""
    flags = {key: x for key in (*_COUNT_FLAGS, *_OTHER_FLAGS) if (x := getattr(options, key, None)) is not None}
    return with_code({**dict(options.set), **flags})


def build_parser() -> ArgumentParser:
    """Build the parser of the `egt` command and its subcommands."""
    parser = ArgumentParser(prog="egt", description="The Expressive Graph Transformer: reproduce it, or train it.")
    parser.add_argument("--version", action="version", version=f"egt_dgl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, about, add in (
        ("run", "run studies, or continue them", add_run),
        ("compare", "train a model with other activations or scores, and judge the differences", add_compare),
        ("report", "rebuild tables and plots from the run records", add_report),
        ("data", "list the data sets, fetch them, or print their statistics", add_data),
        ("inspect", "show how your data is read, its split and its leaks, without training", _inspect),
        ("train", "train a model on your own data", _train),
        ("predict", "predict with a saved model", _predict),
        ("evaluate", "score a saved model on new labels or links", _evaluate),
        ("tune", "search for settings, by validation scores, and write a study file", add_tune),
        ("info", "print versions, backends and the data folder", lambda _: None),
        ("check", "prove this machine's kernels against plain PyTorch", partial(add_device, backend=False)),
    ):
        add(commands.add_parser(name, help=about, description=about, allow_abbrev=False, conflict_handler="resolve"))
    return parser


def _inspect(parser: ArgumentParser) -> None:
    add_write_options(parser)
    parser.add_argument("--seed", type=int, default=0, help="of the split")
    add_settings(parser)
    add_data_options(parser)


def _train(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the model")
    about = "replace a model in that folder once the new one is finished, and start an unfinished training again"
    add("--force", action="store_true", help=about)
    add("--resume", action="store_true", help="go on from where the same command was stopped")
    add("--model", help="train this network alone: EGT, GCN, GIN, … (default: the best of EGT and the baselines)")
    add("--baselines", action="store_true", help="with --model or --activation, also fit and report the baselines")
    about = "keep the model as it was scored, without learning from the validation and test labels"
    add("--no-refit", dest="refit", action="store_false", help=about)
    add("--auto", action="store_true", help="try several recipes and networks, and keep the best by validation")
    add("--minutes", type=float, metavar="X", help="the time for --auto (default: 10)")
    add("--seed", type=int, default=0, help="fixes the split, the first weights and all other random choices (0)")
    for flag, about in _COUNT_FLAGS.items():
        add(f"--{flag.replace('_', '-')}", type=positive_integer, metavar="N", help=about)
    add("--learning-rate", type=float, metavar="X", help="the optimiser's step size")
    add("--dropout", type=float, metavar="X", help="the share of hidden units that are dropped in training")
    add("--activation", metavar="NAME", help="EGT's activation: sigmoid (default), softmax, …, or FILE.py:NAME")
    add("--fanouts", type=_counts, metavar="N,N", help="train on so many sampled neighbours, first hop first")
    add_training(parser, backend=True)


def _saved_model(parser: ArgumentParser) -> None:
    """Add the options that `predict` and `evaluate` share."""
    add = parser.add_argument
    add("model", type=Path, metavar="DIR", help="the folder that egt train wrote")
    about = "whether node ids mean what they did in training, so that its labels are inputs (default: yes, unless "
    add("--remembered-labels", action=BooleanOptionalAction, help=f"{about}the nodes are nothing like those)")
    add("--activation", metavar="FILE.py:NAME", help="your own activation, if the model was trained with it")
    add_device(parser, backend=False)
    add_data_options(parser, labels=False)


def _evaluate(parser: ArgumentParser) -> None:
    about = "score these nodes or graphs (default: all that have a label which the model did not learn from)"
    parser.add_argument("--ids", type=names, default=(), metavar="A,B", help=about)
    about = "for a link model, the links that were added to the graph later"
    parser.add_argument("--pairs", type=Path, metavar="CSV", help=about)
    _saved_model(parser)


def _predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="CSV", help="the file for the predictions")
    about = "predict only for these nodes, graphs or link sources; nodes then cost what their neighbourhoods do"
    add("--ids", type=names, default=(), metavar="A,B", help=about)
    add("--embeddings", type=Path, metavar="CSV", help="also write each node's or graph's vector")
    add("--attention", type=Path, metavar="CSV", help="also write each edge's attention weights")
    add("--explain", type=Path, metavar="CSV", help="also write what weighed most for some nodes")
    add("--explain-ids", type=names, default=(), metavar="A,B", help="the nodes for --explain")
    add("--pairs", type=Path, metavar="CSV", help="for a link model, the pairs to score")
    add(
        "--top",
        type=positive_integer,
        default=10,
        metavar="N",
        help="without --pairs, the links to suggest for each node (10)",
    )
    _saved_model(parser)
