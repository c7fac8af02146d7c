"""A predictor's network gives two further tables: its embeddings and its attention weights."""

import numpy as np
import pandas as pd
from torch import Tensor

from egt_dgl.automl.candidates.network import Network
from egt_dgl.automl.prediction import Prediction
from egt_dgl.errors import InputError
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.tasks.task import item_table
from egt_dgl.training.memory import memory_advice


def embedding_table(prediction: Prediction) -> pd.DataFrame:
    """Return the table of `Predictor.embeddings`."""
    data = prediction.data.unscaled
    with memory_advice(data):
        vectors = _network(prediction).embed(prediction.data, np.arange(len(data.item_ids)))
    prediction.check_finite(vectors.cpu().numpy())
    sides = {"side": data.graph.type_of_node} if data.links and data.is_bipartite else {}
    return item_table(data, sides | _numbered("embedding", vectors))


def attention_table(prediction: Prediction) -> pd.DataFrame:
    """Return the table of `Predictor.attention`."""
    data, network = prediction.data.unscaled, _network(prediction)
    if not MODELS[network.model].traits.attention:
        raise InputError(f"{network.model} has no attention over edges; EGT, GT, GAT and GATv2 have")
    assert network.module
    with memory_advice(data):
        edges, weights = network.loader(prediction.data).attention(network.module.eval())
    source, target = edges if data.node_ids is None else data.node_ids[edges]
    ends = {"graph": data.item_ids[data.graph_of_node[edges[0]]]} if data.graph.collection else {}
    ends |= {"source": source, "target": target}
    if data.graph.node_types[1:]:
        ends |= dict(zip(("source_side", "target_side"), data.graph.type_of_node[edges], strict=True))
    layers = [pd.DataFrame({**ends, "layer": i, **_numbered("head", x[..., 0])}) for i, x in enumerate(weights, 1)]
    return pd.concat(layers, ignore_index=True)


def _network(prediction: Prediction) -> Network:
    if prediction.network is None:
        raise InputError("this model has no embeddings and no attention, as the training of its network failed")
    return prediction.network


def _numbered(name: str, columns: Tensor) -> dict[str, np.ndarray]:
    return {f"{name}_{index}": x for index, x in enumerate(columns.cpu().numpy().T)}
