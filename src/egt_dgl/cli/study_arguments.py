"""This module declares the options of the commands for studies."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from egt_dgl.cli.data_options import add_data_options, names
from egt_dgl.cli.shared_arguments import add_device, add_precision, add_settings, add_training, positive_integer


def add_run(parser: ArgumentParser) -> None:
    """Add the options of `egt run`."""
    add = parser.add_argument
    about = (
        "a TOML file, or a built-in study: table2, table4, table5, noise, hyperparameters, ablation, expressivity, or "
        "'all' for those seven; table2-controls, table4-controls, table2-leak, gin-protocol, table4-converged, "
        "counting, underfitting, activations, leaderboard, published-recipes, ogb, sampling or tuned"
    )
    add("studies", nargs="+", metavar="STUDY", help=about)
    add("--datasets", type=names, default=(), metavar="A,B", help="run only these data sets")
    add("--models", type=names, default=(), metavar="A,B", help="run only these models")
    _add_count(parser, "--epochs", "train for this many epochs; such runs are tabulated apart from full ones")
    _add_count(parser, "--seeds", "run seeds 0 to N - 1")
    about = "add the graphs of a graph6 file to the study expressivity"
    add("--graphs", type=Path, action="append", default=[], metavar="FILE", help=about)
    _add_execution(parser)


def add_compare(parser: ArgumentParser) -> None:
    """Add the options of `egt compare`."""
    add, several = parser.add_argument, partial(parser.add_argument, action="extend", nargs="+", default=[])
    parser.epilog = "Each variant is compared with the same model under a sigmoid, and under softmax."
    add_data_options(parser)
    about = "the activations to compare, each a name such as relu or your own FILE.py:NAME"
    several("--activation", dest="activations", metavar="WHICH", help=about)
    about = "your own functions score(q, k, e), each run with every --activation, or else with the model's own"
    several("--score", dest="scores", metavar="FILE.py:NAME", help=about)
    about = "the model to vary: EGT (default), GAT, GATv2, GT, or for graph tasks GPS"
    add("--model", default="EGT", metavar="NAME", help=about)
    several("--data", metavar="NAME_OR_PATH", help="the named data sets or files to train on, such as: cora photo")
    _add_count(parser, "--seeds", "run seeds 0 to N - 1 on every fold or split (default: 5 runs on each data set)")
    _add_count(parser, "--epochs", "train for this many epochs")
    add_settings(parser)
    about = "do not count the pairs of 8-node graphs that each variant cannot tell apart"
    add("--no-expressivity", dest="expressivity", action="store_false", help=about)
    _add_execution(parser)


def _add_count(parser: ArgumentParser, flag: str, about: str, default: int | None = None) -> None:
    about += "" if default is None else f" (default: {default})"
    parser.add_argument(flag, type=positive_integer, default=default, metavar="N", help=about)


def _add_execution(parser: ArgumentParser) -> None:
    """Add the options that `run` and `compare` share."""
    add = parser.add_argument
    _add_count(parser, "--jobs", "the number of workers (default: one for each core, or up to 4 for each GPU)")
    about = (
        "send the runs to a Ray cluster (2.30 to 2.61), or with 'local' to a new one on the loopback address. Its "
        "nodes need this package but no shared files, a GPU is shared as if it had 8 GB, and a lost run is retried"
    )
    add("--ray", metavar="ADDRESS", help=about)
    add_device(parser)
    add_precision(parser)
    add("--out", type=Path, default=Path("results"), metavar="DIR", help="the folder for results (default: results)")
    add("--force", action="store_true", help="repeat the runs that are already done")
    add("--estimate", action="store_true", help="print what is left to do, and stop")


def add_report(parser: ArgumentParser) -> None:
    """Add the options of `egt report`."""
    add = parser.add_argument
    add("studies", nargs="*", metavar="STUDY", help="the names or folders of the studies (default: all)")
    add("--out", type=Path, metavar="DIR", help="the folder of results (default: results and results/reference)")
    add("--pack", action="store_true", help="move each study's records into one zip file")


def add_data(parser: ArgumentParser) -> None:
    """Add the options of `egt data`."""
    about = "list the data sets (default), download them, or print tables of their statistics"
    parser.add_argument("action", nargs="?", default="list", choices=["list", "fetch", "tables"], help=about)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the data sets (default: the paper's eleven)")


def add_tune(parser: ArgumentParser) -> None:
    """Add the options of `egt tune`."""
    add = parser.add_argument
    parser.epilog = (
        "The search covers depth, width, two dropouts, weight decay, learning rate and epochs, and for EGT score_bias, "
        "aggregate_scale and pre_norm."
    )
    add("--datasets", type=names, default=(), metavar="A,B", help="tune on these named sets, in place of your own data")
    add("--models", "--model", type=names, default=("EGT",), metavar="A,B", help="the models to tune (default: EGT)")
    about = "the study file to write (default: tuned.toml)"
    add("--out", type=Path, default=Path("tuned.toml"), metavar="TOML", help=about)
    add("--force", action="store_true", help="overwrite an existing file, and keep a copy of it")
    add("--append", action="store_true", help="add these data sets to those in the existing file")
    about = "the folder from which an interrupted search resumes (default: results/tuning)"
    add("--journal", type=Path, default=Path("results/tuning"), metavar="DIR", help=about)
    _add_count(parser, "--trials", "the number of trials for each model and data set", 40)
    _add_count(parser, "--max-epochs", "the most epochs to try", 500)
    _add_count(parser, "--max-width", "the largest width to try", 256)
    _add_count(parser, "--max-layers", "the most layers to try", 6)
    add_training(parser, backend=False)
