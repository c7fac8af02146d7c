"""`egt train` reads labelled data, trains a model, and saves it with its report."""

import sys
from argparse import Namespace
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
from egt_dgl.compat.resuming import find_former_command
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.sources import Source
from egt_dgl.datasets.splits import with_plain_split
from egt_dgl.errors import InputError, TooLarge, match_name
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records.runs import Curves
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task
from egt_dgl.training.preparation import check_fit


def _labelled_source(arguments: Namespace) -> Source:
    source = Source.of(**source_options(arguments))
    has_schema = str(source.path).lower().endswith(".toml")
    if (source.has_tables or source.graphs) and not (source.label or source.is_for_links or has_schema):
        raise InputError("name the column to predict with --label, or pass --task link")
    return source


def read_labelled(arguments: Namespace) -> tuple[Source, Dataset]:
    """Read and describe the labelled data that the command's options name."""
    source = _labelled_source(arguments)
    describe(data := source.load())
    return source, data


def main(arguments: Namespace) -> int:
    """Train a model, save it and print its scores. The exit status is 130 after Ctrl-C."""
    folder = ModelFolder(arguments.out, arguments.force, arguments.resume)
    model = None if arguments.model is None else match_name("model", arguments.model, MODELS)
    name, changes, source = model or "EGT", setting_options(arguments), _labelled_source(arguments)

    def command(data: Dataset, model: str | None, settings: Settings) -> object:
        return [data.fingerprint, model, settings.changes(), arguments.seed, arguments.auto]

    former = None
    if arguments.resume and folder.holds_work():
        former = find_former_command(source, model, changes, arguments.auto, lambda x: folder.holds_work(command(*x)))
    describe(data := former.data if former else source.load())
    if former:
        print("  an earlier release began this training, so it keeps that release's reading and split")
    settings = former.settings if former else settings_for(data, changes, name)
    check_fit(data, MODELS[name], settings, name)
    summary = find_task(data.task).summarise_split(
        data if former else with_plain_split(data, False), settings, arguments.seed
    )
    progress = folder.begin(command(data, former.model if former else model, settings))
    if folder.is_finished:
        print(f"{arguments.out} holds this command's finished model; there is nothing to resume.")
        print_scores(checkpoint.load(arguments.out)[0])
        return 0
    if data.edge_features and not MODELS[name].traits.edge_feat:
        print(f"  {name} ignores the edge features; EGT and GIN use them")
    if data.targets.node_type is None:
        print(f"  stored self-loops are replaced by {'one on every node' if settings.self_loops else 'none'}")
    print(*summary.lines(), *["  --set split_seed=N takes another"] * bool(data.splits[1:]), sep="\n", flush=True)
    has_baselines = arguments.baselines or not (model or "activation" in changes)
    print(f"{'Fitting the baselines, then training' if has_baselines else 'Training'} {name}", flush=True)
    keys = "seed", "device", "backend", "auto", "minutes", "refit", "baselines"
    options = {key: getattr(arguments, key) for key in keys}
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
