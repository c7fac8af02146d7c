"""`egt train`."""

import sys
import warnings
from argparse import Namespace
from contextlib import suppress
from functools import partial

from tqdm import tqdm

from egt_dgl.cli.arguments import setting_options
from egt_dgl.cli.data_options import source_options
from egt_dgl.cli.model_folder import ModelFolder
from egt_dgl.cli.scores import print_scores
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.leaks import summary_of
from egt_dgl.datasets.sources import Source
from egt_dgl.datasets.splits import with_plain_split
from egt_dgl.errors import InputError, TooLarge, match_name
from egt_dgl.metrics import METRICS
from egt_dgl.migrations import FORMER_READING, FORMER_SHARES
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records import Curves
from egt_dgl.tasks import find_task
from egt_dgl.tasks.task import Changes
from egt_dgl.training import checkpoint
from egt_dgl.training.metrics import metric_of
from egt_dgl.training.preparation import check_fit
from egt_dgl.training.recipes import settings_for
from egt_dgl.training.trainer import MINUTES, Interrupted, train


def describe(data: Dataset) -> None:
    graphs = f"{len(data.sizes):,} graphs, " if find_task(data.task).many_graphs else ""
    if data.num_sources is not None:
        graphs = f"{data.num_sources:,} sources, {data.num_nodes - data.num_sources:,} targets, "
    found = f"Read a {data.task} task: {graphs}{data.features.width:,} node features"
    print(found, *data.notes, sep="\n  ", flush=True)


def read_labelled(arguments: Namespace) -> tuple[Source, Dataset]:
    source = Source.of(**source_options(arguments))
    if (source.has_tables or source.graphs) and not source.label and not source.is_for_links:
        raise InputError("name the column to predict with --label, or pass --task link")
    data = source.load()
    describe(data)
    return source, data


def main(arguments: Namespace) -> int:
    folder = ModelFolder(arguments.out, arguments.force, arguments.resume)
    name = match_name("model", "EGT" if arguments.model is None else arguments.model, MODELS)
    changes, (_, data) = setting_options(arguments), read_labelled(arguments)
    model = None if arguments.auto and arguments.model is None else name

    def command(data: Dataset, changes: Changes) -> object:
        return [data.fingerprint, model, settings_for(data, changes, name).changes(), arguments.seed, arguments.auto]

    to_split = with_plain_split(data, False)
    if arguments.resume and folder.holds_work() and not folder.holds_work(command(data, changes)):
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            former = with_plain_split(Source.of(**source_options(arguments), **FORMER_READING).load(), True)
            if folder.holds_work(command(former, changes | FORMER_SHARES)):
                data, to_split, changes = former, former, changes | FORMER_SHARES
                print("  an earlier release began this training, so its reading and its split are kept")
    settings = settings_for(data, changes, name)
    check_fit(data, MODELS[name], settings, name)
    summary = summary_of(to_split, settings, arguments.seed)
    progress = folder.begin(command(data, changes))
    if folder.is_finished:
        print(f"{arguments.out} holds this command's finished model; there is nothing to resume.")
        print_scores(checkpoint.load(arguments.out)[0], data)
        return 0
    if data.edge_features and not MODELS[name].traits.edge_feat:
        print(f"  {name} ignores the edge features; EGT and GIN use them")
    print(f"  stored self-loops are replaced by {'one on every node' if settings.self_loops else 'none'}", flush=True)
    print(*summary.lines(), sep="\n", flush=True)
    options = {key: getattr(arguments, key) for key in ("seed", "device", "backend", "auto", "minutes")}
    layout = f"Trying recipes for up to {arguments.minutes or MINUTES:g} min: {{elapsed}}, {{n}} epochs"
    shape = {"bar_format": layout} if arguments.auto else {"total": settings.epochs, "desc": name, "unit": "epoch"}
    try:
        with tqdm(**shape, mininterval=1, leave=False, delay=1) as bar:
            advance = (
                (lambda _: bar.update()) if arguments.auto else partial(_show_epoch, bar, metric_of(data, settings))
            )
            trained = train(data, model, on_epoch=advance, progress=progress, **options, **changes)
    except Interrupted as interrupt:
        trained = interrupt.model
    except TooLarge as error:
        raise TooLarge(f"{error}; with --resume, it goes on from what was reached") from None
    except (InputError, FloatingPointError):  # going on would end in the same way
        folder.drop_new_progress()
        raise
    try:
        split_file = folder.save(trained)
    finally:
        print_scores(trained.metadata, data)
    which = " the first fold's model" if settings.folds else ""
    print(f"Saved{which} to {split_file.parent}, and its split to {split_file}")
    if split_file.parent != arguments.out:
        print(f"The finished model in {arguments.out} stays until this training is finished too")
    if trained.metadata.interrupted:
        print("egt: interrupted; that is the best model so far. Add --resume to the command to go on", file=sys.stderr)
        return 130
    return 0


def _show_epoch(bar: tqdm, metric: str, curves: Curves) -> None:
    if len(curves["validation"]) <= bar.n:  # the next fold
        bar.reset()
    bar.set_postfix_str(f"validation {METRICS[metric].text(curves['validation'][-1])}", refresh=False)
    bar.update(len(curves["validation"]) - bar.n)
