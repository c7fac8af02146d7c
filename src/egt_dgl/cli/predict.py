"""`egt predict`."""

from argparse import Namespace

import numpy as np
import pandas as pd

from egt_dgl.automl.trained import TrainedModel, load_model
from egt_dgl.cli.data_options import source_options
from egt_dgl.cli.inspect import describe
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError
from egt_dgl.tasks.objectives import class_values
from egt_dgl.utils.files import write_csv


def main(arguments: Namespace) -> None:
    if bool(arguments.explain) != bool(arguments.explain_ids):
        raise InputError("--explain names the file, and --explain-ids the nodes; give both")
    model = load_model(arguments.model, device=arguments.device, activation=arguments.activation)
    source = model.source(**source_options(arguments))
    inputs = source.path, source.edges, source.nodes, source.features, source.graphs, arguments.pairs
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
    data, pairs = source.load(), None
    describe(data)
    if model.metadata.scalings.ids is not None:
        print("  the model knows nodes by their ids, so each must mean the same node as in training")
    print(_what_predicts(model, data))
    if arguments.pairs:
        listed, ids = source.read_pairs(arguments.pairs, data)
        pairs = listed[:, (listed >= 0).all(0)]
    tables, top = {}, arguments.top
    if arguments.embeddings:
        tables[arguments.out], tables[arguments.embeddings] = model.predict_with_embeddings(data, pairs, top=top)
    else:
        tables[arguments.out] = model.predict(data, pairs, top=top)
    if arguments.pairs and (listed < 0).any():
        tables[arguments.out] = _with_unknown_pairs(tables[arguments.out], listed, ids)
    if arguments.attention:
        tables[arguments.attention] = model.attention(data)
    if arguments.explain:
        tables[arguments.explain] = model.explain(data, arguments.explain_ids)
    spellings = {name.casefold() == "true": name for name in model.metadata.label_names}
    for path, table in tables.items():
        if model.metadata.objective == "classes" and class_values(model.metadata.label_names).dtype == bool:
            table = table.assign(**{key: table[key].map(spellings) for key in ("prediction", "about") if key in table})
        write_csv(path, table, "%.7g")
        blank = f", {table['reason'].count():,} of them with a reason and no value" if "reason" in table else ""
        print(f"Wrote {len(table):,} rows to {path}{blank}")


def _what_predicts(model: TrainedModel, data: Dataset) -> str:
    metadata = model.metadata
    if metadata.blend_without_labels is None:
        return f"Predicting with {metadata.delivered}"
    if count := model.known_labels(data):
        return f"Predicting with {metadata.delivered}, from {count:,} labels of its training"
    without = metadata.in_words(metadata.blend_without_labels)
    return f"This is not the graph of training, so its labels are not used. Predicting with {without}"


def _with_unknown_pairs(scored: pd.DataFrame, pairs: np.ndarray, ids: np.ndarray) -> pd.DataFrame:
    """A row for each of `pairs`. One with an end that is no node, and so is -1, has its `ids` and the reason."""
    is_known = (pairs >= 0).all(0)
    table = scored.set_axis(pd.Index(np.flatnonzero(is_known))).reindex(range(pairs.shape[1]))
    reasons = np.full(len(table), None, object)
    for end, nodes, cells in reversed(list(zip(("source", "target"), pairs, ids, strict=True))):
        reasons[nodes < 0] = [f"the {end} is {'not in the graph' if cell else 'blank'}" for cell in cells[nodes < 0]]
        table[end] = cells
    return table.assign(reason=reasons)
