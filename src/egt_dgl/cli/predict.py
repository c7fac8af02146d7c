"""`egt predict` writes a saved model's predictions for new files."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from egt_dgl.automl.explanations import explanations
from egt_dgl.automl.network_tables import attention_table, embedding_table
from egt_dgl.automl.prediction import Prediction, class_values
from egt_dgl.automl.predictor import Predictor, find_items, load_model
from egt_dgl.cli.data_options import source_options
from egt_dgl.cli.inspect import describe
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError
from egt_dgl.tasks.known_links import relation_codes
from egt_dgl.tasks.new_nodes import with_new_nodes
from egt_dgl.tasks.scaling import Scaling
from egt_dgl.training.memory import memory_advice
from egt_dgl.utils.files import write_csv


def open_model(arguments: Namespace) -> tuple[Predictor, Source, Dataset]:
    """Load the model, and read and describe the data as its training did."""
    model = load_model(arguments.model, device=arguments.device, activation=arguments.activation)
    source = model.source(**source_options(arguments))
    describe(data := source.load())
    return model, source, data


def read_pairs(path: Path, model: Predictor, source: Source, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Do as `Source.read_pairs` does, and number any relations as the model does."""
    (pairs, ids), settings = source.read_pairs(path, data), model.metadata.plain_settings
    pairs[2:] = np.append(relation_codes(data, settings), -1)[pairs[2:]]
    return (pairs, ids) if settings.relations else (pairs[:2], ids[:2])


@torch.no_grad()
def main(arguments: Namespace) -> None:
    """Write a saved model's predictions, and any further tables that are asked for."""
    if bool(arguments.explain) != bool(arguments.explain_ids):
        raise InputError("--explain names the file, and --explain-ids the nodes; give both")
    (model, source, data), pairs = open_model(arguments), None
    inputs = *source.files, arguments.pairs
    saved = [
        path
        for name in ("*.safetensors", "model.json", "split*.csv", "report*.html")
        for path in arguments.model.glob(name)
    ]
    taken = [path.resolve() for path in (*inputs, *saved) if path]
    for path in filter(None, (arguments.out, arguments.embeddings, arguments.attention, arguments.explain)):
        if path.resolve() in taken or path.is_dir():
            raise InputError(
                f"{path} is {'a folder' if path.is_dir() else 'an input or another output'}; choose another file"
            )
        taken.append(path.resolve())
    if model.metadata.scalings.ids is not None:
        print("  the model knows nodes by their ids, so each must mean the same node as in training")
    data = with_new_nodes(data, arguments.ids or ())
    prediction = model.prediction(data, arguments.remembered_labels, is_local=bool(arguments.ids))
    items = find_items(data, arguments.ids) if arguments.ids else None
    print(_what_predicts(prediction, items))
    if arguments.pairs:
        listed, ids = read_pairs(arguments.pairs, model, source, data)
        pairs = listed[:, (listed >= 0).all(0)]
    with memory_advice(data):
        tables = {arguments.out: prediction.table(items, pairs, arguments.top)}
    if arguments.pairs and (listed < 0).any():
        tables[arguments.out] = _with_unknown_pairs(tables[arguments.out], listed, ids)
    if arguments.embeddings:
        tables[arguments.embeddings] = embedding_table(prediction)
    if arguments.attention:
        tables[arguments.attention] = attention_table(prediction)
    if arguments.explain:
        tables[arguments.explain] = explanations(prediction, find_items(data, arguments.explain_ids), top=5)
    spellings = {name.casefold() == "true": name for name in model.metadata.label_names}
    for path, table in tables.items():
        if model.metadata.objective == "classes" and class_values(model.metadata.label_names).dtype == bool:
            table = table.assign(**{key: table[key].map(spellings) for key in ("prediction", "about") if key in table})
        write_csv(path, table, f"%.{_digits(model.metadata.scalings.targets)}g")
        blank = f", {table['reason'].count():,} of them with a reason and no value" if "reason" in table else ""
        print(f"Wrote {len(table):,} rows to {path}{blank}")


def _digits(targets: Scaling | None) -> int:
    """Return the significant digits to write: seven, and more for a target whose mean dwarfs its spread."""
    ratio = np.abs(np.divide(targets.centre, targets.spread)).max() if targets else 1
    return min(17, 7 + int(np.log10(max(ratio, 1))))


def _what_predicts(prediction: Prediction, items: np.ndarray | None) -> str:
    """Say which ensembles predict, and for how many nodes each."""
    metadata, ensembles = prediction.metadata, prediction.metadata.ensembles
    if not ensembles[1:]:
        return f"Predicting with {metadata.delivered}"
    choice = prediction.choice(np.arange(prediction.data.unscaled.num_nodes) if items is None else items, ensembles)
    lines = [f"Predicting from {len(prediction.data.known):,} known labels, in the file or remembered by id:"]
    for index, count in zip(*np.unique(choice, return_counts=True), strict=True):
        near = "no labels" if ensembles[index].hides_labels else "few labels" if index else "labels"
        lines.append(f"  {count:,} nodes with {near} nearby, by {metadata.in_words(ensembles[index])}")
    return "\n".join(lines)


def _with_unknown_pairs(scored: pd.DataFrame, pairs: np.ndarray, ids: np.ndarray) -> pd.DataFrame:
    """Return a row for each of `pairs`. One with an end that is no node, and so is -1, has its `ids` and a reason."""
    is_known = (pairs >= 0).all(0)
    table = scored.set_axis(pd.Index(np.flatnonzero(is_known))).reindex(range(pairs.shape[1]))
    reasons = np.full(len(table), None, object)
    for end, nodes, cells in reversed(list(zip(("source", "target", "relation"), pairs, ids, strict=False))):
        reasons[nodes < 0] = [f"the {end} is {'not in the graph' if cell else 'blank'}" for cell in cells[nodes < 0]]
        table[end] = cells
    return table.assign(reason=reasons)
