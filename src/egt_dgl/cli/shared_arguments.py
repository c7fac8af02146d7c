"""This module declares the options that several commands share."""

import tomllib
from argparse import ArgumentParser, ArgumentTypeError

from egt_dgl.cli.data_options import add_data_options


def positive_integer(text: str) -> int:
    """Parse a whole number of 1 or more."""
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _setting(text: str) -> tuple[str, object]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key.replace("-", "_"), None if value == "none" else tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.replace("-", "_"), value


def add_device(parser: ArgumentParser, backend: bool = True) -> None:
    """Add --device, and perhaps --backend."""
    parser.add_argument("--device", default="auto", type=str.lower, help="auto (default), cpu, cuda, cuda:N or mps")
    if backend:
        about = "the attention kernel: auto checks the GPU's and falls back to plain PyTorch; dgl runs on update_all"
        backends = ["auto", "cpu", "triton", "dgl", "torch"]
        parser.add_argument("--backend", default="auto", type=str.lower, choices=backends, help=about)


def add_precision(parser: ArgumentParser) -> None:
    """Add --precision."""
    parser.add_argument("--precision", type=str.lower, choices=["float32", "bf16"], help="of training (float32)")


def add_settings(parser: ArgumentParser) -> None:
    """Add --set."""
    about = "any setting of a study"
    parser.add_argument("--set", type=_setting, action="append", default=[], metavar="KEY=VALUE", help=about)


def add_training(parser: ArgumentParser, backend: bool) -> None:
    """Add the options that `train` and `tune` share."""
    add, metrics = (
        parser.add_argument,
        "accuracy, balanced-accuracy, macro-f1, rocauc, ap, rmse, mae, ndcg@K, recall@K, hits@K or mrr",
    )
    add("--metric", metavar="NAME", help=f"what chooses the epoch and the model: {metrics}")
    add("--class-weights", action="store_true", default=None, help="let all classes count equally")
    add_settings(parser)
    add_device(parser, backend)
    add_precision(parser)
    add_data_options(parser)
