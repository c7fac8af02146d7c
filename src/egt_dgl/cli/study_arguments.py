"""This module declares the options of the commands for studies."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from egt_dgl.cli.data_options import add_data_options, names
from egt_dgl.cli.shared_arguments import add_device, add_precision, add_settings, add_training, positive_integer


def add_run(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = (
        "table2, table4, table5, noise, hyperparameters, ablation, expressivity, or 'all' for those seven; "
        "table2-controls, table4-controls, table2-leak, gin-protocol, table4-converged, counting, underfitting, "
        "activations, leaderboard, published-recipes, ogb, sampling, tuned; or a TOML file"
    )
    add("studies", nargs="+", metavar="STUDY", help=about)
    add("--datasets", type=names, default=(), metavar="A,B", help="only these")
    add("--models", type=names, default=(), metavar="A,B", help="only these")
    add("--epochs", type=positive_integer, metavar="N", help="a trial run, kept apart from full ones")
    add("--seeds", type=positive_integer, metavar="N", help="run seeds 0 to N - 1")
    add("--graphs", type=Path, action="append", default=[], metavar="FILE", help="add a graph6 file to expressivity")
    _carrying_out(parser)


def add_compare(parser: ArgumentParser) -> None:
    add, several = parser.add_argument, partial(parser.add_argument, action="extend", nargs="+")
    add_data_options(parser)
    about = "FILE.py:NAME, or a name such as relu"
    several("--activation", dest="activations", required=True, metavar="WHICH", help=about)
    several("--data", default=[], metavar="NAME_OR_PATH", help="named data sets or files, such as: cora photo")
    add(
        "--seeds",
        type=positive_integer,
        metavar="N",
        help="seeds 0 to N - 1, on every fold or split (default: 5 runs a set)",
    )
    add("--epochs", type=positive_integer, metavar="N")
    add_settings(parser)
    add("--no-expressivity", dest="expressivity", action="store_false", help="do not count the 8-node graphs")
    _carrying_out(parser)


def _carrying_out(parser: ArgumentParser) -> None:
    """Add the options that `run` and `compare` share."""
    add = parser.add_argument
    add("--jobs", type=positive_integer, metavar="N", help="workers (default: one a core, or up to 4 a GPU)")
    about = (
        "send the runs to a Ray cluster (2.30 to 2.61), or with 'local' to a new one on the loopback address. Its "
        "nodes need this package but no shared files, a GPU is shared as if it had 8 GB, and a lost run is retried"
    )
    add("--ray", metavar="ADDRESS", help=about)
    add_device(parser)
    add_precision(parser)
    add("--out", type=Path, default=Path("results"), metavar="DIR", help="default: results")
    add("--force", action="store_true", help="run again what is already done")
    add("--estimate", action="store_true", help="print what is left to do, and stop")


def add_report(parser: ArgumentParser) -> None:
    parser.add_argument("studies", nargs="*", metavar="STUDY", help="names of studies, or folders (default: all)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: results, and results/reference")
    parser.add_argument("--pack", action="store_true", help="move each study's records into one zip file")


def add_data(parser: ArgumentParser) -> None:
    about = "list the data sets (default), download them, or print tables of their statistics"
    parser.add_argument("action", nargs="?", default="list", choices=["list", "fetch", "tables"], help=about)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: the paper's eleven")


def add_tune(parser: ArgumentParser) -> None:
    parser.epilog = (
        "The search covers depth, width, two dropouts, weight decay, learning rate and epochs, and for EGT score_bias, "
        "aggregate_scale and pre_norm."
    )
    parser.add_argument("--datasets", type=names, default=(), metavar="A,B", help="named sets, in place of your data")
    parser.add_argument("--models", "--model", type=names, default=("EGT",), metavar="A,B", help="default: EGT")
    parser.add_argument("--out", type=Path, default=Path("tuned.toml"), metavar="TOML", help="default: tuned.toml")
    parser.add_argument("--force", action="store_true", help="write to a file that exists, and keep a copy of it")
    parser.add_argument("--append", action="store_true", help="add these data sets to the file, and keep those in it")
    parser.add_argument("--journal", type=Path, default=Path("results/tuning"), metavar="DIR", help="(results/tuning)")
    for flag, default in (("trials", 40), ("max-epochs", 500), ("max-width", 256), ("max-layers", 6)):
        parser.add_argument(
            f"--{flag}", type=positive_integer, default=default, metavar="N", help=f"default: {default}"
        )
    add_training(parser, backend=False)
