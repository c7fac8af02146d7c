"""`egt train`."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tqdm import tqdm

from egt_dgl.automl import checkpoint
from egt_dgl.automl.recipes import settings_for
from egt_dgl.automl.trainer import MINUTES, Interrupted, train
from egt_dgl.cli.arguments import setting_options
from egt_dgl.cli.data_options import source_options
from egt_dgl.cli.inspect import describe
from egt_dgl.cli.model_folder import ModelFolder
from egt_dgl.cli.scores import print_scores
from egt_dgl.compat.migrations import FORMER_READING, FORMER_RECIPE, FORMER_SETTINGS
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.leaks import summary_of
from egt_dgl.datasets.sources import Source
from egt_dgl.datasets.splits import with_plain_split
from egt_dgl.errors import InputError, TooLarge, match_name
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records.runs import Curves
from egt_dgl.training.preparation import check_fit


def _labelled_source(arguments: Namespace) -> Source:
    source = Source.of(**source_options(arguments))
    if (source.has_tables or source.graphs) and not source.label and not source.is_for_links:
        raise InputError("name the column to predict with --label, or pass --task link")
    return source


def read_labelled(arguments: Namespace) -> tuple[Source, Dataset]:
    source = _labelled_source(arguments)
    describe(data := source.load())
    return source, data


def _read_to_resume(source: Source, is_begun: Callable[[Dataset, bool], bool]) -> tuple[Dataset, bool]:
    """The data, and whether it is read and split as by the earlier release that began the training."""

    def former() -> Dataset | None:
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            data = with_plain_split(source.remembering(FORMER_READING).load(), True)
            return data if is_begun(data, True) else None
        return None

    try:
        data = source.load()
    except InputError:
        if earlier := former():
            return earlier, True
        raise
    earlier = None if is_begun(data, False) else former()
    return earlier or data, earlier is not None


def main(arguments: Namespace) -> int:
    folder = ModelFolder(arguments.out, arguments.force, arguments.resume)
    name = match_name("model", "EGT" if arguments.model is None else arguments.model, MODELS)
    model = None if arguments.model is None else name
    changes, source = setting_options(arguments), _labelled_source(arguments)

    def command(data: Dataset, is_former: bool) -> object:
        asked, recipe = ({**changes, **FORMER_SETTINGS}, FORMER_RECIPE) if is_former else (changes, None)
        named = name if is_former and not arguments.auto else model
        settings = settings_for(data, asked, name, recipe).changes()
        return [data.fingerprint, named, settings, arguments.seed, arguments.auto]

    if arguments.resume and folder.holds_work():
        data, is_former = _read_to_resume(source, lambda *read: folder.holds_work(command(*read)))
    else:
        data, is_former = source.load(), False
    describe(data)
    if is_former:
        print("  an earlier release began this training, so it keeps that reading and that less careful split")
    settings = settings_for(data, {**changes, **FORMER_SETTINGS} if is_former else changes, name)
    check_fit(data, MODELS[name], settings, name)
    summary = summary_of(with_plain_split(data, is_former), settings, arguments.seed)
    progress = folder.begin(command(data, is_former))
    if folder.is_finished:
        print(f"{arguments.out} holds this command's finished model; there is nothing to resume.")
        print_scores(checkpoint.load(arguments.out)[0])
        return 0
    if data.edge_features and not MODELS[name].traits.edge_feat:
        print(f"  {name} ignores the edge features; EGT and GIN use them")
    print(f"  stored self-loops are replaced by {'one on every node' if settings.self_loops else 'none'}", flush=True)
    print(*summary.lines(), *["  --set split_seed=N takes another"] * bool(data.further_splits), sep="\n", flush=True)
    print(f"Fitting the cheap methods, then training {name}", flush=True)
    options = {key: getattr(arguments, key) for key in ("seed", "device", "backend", "auto", "minutes", "refit")}
    layout = f"Trying recipes for up to {arguments.minutes or MINUTES:g} min: {{elapsed}}, {{n}} epochs"
    shape = {"bar_format": layout} if arguments.auto else {"total": settings.epochs, "desc": name, "unit": "epoch"}
    try:
        with tqdm(**shape, mininterval=1, leave=False, delay=1, disable=None) as bar:
            advance = (lambda _: bar.update()) if arguments.auto else partial(_show_epoch, bar)
            trained = train(data, model, on_epoch=advance, progress=progress, **options, **changes)
    except Interrupted as interrupt:
        trained = interrupt.model
    except TooLarge as error:
        raise TooLarge(f"{error}; with --resume, it goes on from what was reached") from None
    except (InputError, FloatingPointError):  # going on would end in the same way
        folder.drop_new_progress()
        raise
    try:
        saved = folder.save(trained)
    finally:
        print_scores(trained.metadata)
    which = " the first fold's model" if settings.folds else ""
    beside = checkpoint.files_beside(saved)
    print(f"Saved{which} to {saved}, with its split in {beside['split']} and its report in {beside['report']}")
    if saved != arguments.out:
        print(f"The finished model in {arguments.out} stays until this training is finished too")
    if trained.metadata.interrupted:
        print("egt: interrupted; that is the best model so far. Add --resume to the command to go on", file=sys.stderr)
        return 130
    return 0


def _show_epoch(bar: tqdm, curves: Curves) -> None:
    if len(curves["validation"]) <= bar.n:  # the next fold
        bar.reset()
    bar.set_postfix_str(f"validation {curves['validation'][-1]:.4g}", refresh=False)
    bar.update(len(curves["validation"]) - bar.n)
