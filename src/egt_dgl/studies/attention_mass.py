"""This module measures the total attention weight that a trained model gives a node, against the node's degree."""

from itertools import islice

import numpy as np
import torch
from torch import Tensor

from egt_dgl.nn.models.model import Model
from egt_dgl.records.runs import AttentionMass
from egt_dgl.training.preparation import PreparedData

_BATCHES = 8


@torch.no_grad()
def attention_mass(model: Model, prepared: PreparedData) -> AttentionMass:
    """Return the mean degree and the mean Σ |weight| over in-edges, for nodes of degree 1, 2 to 3, 4 to 7 and so on.

    The means are over heads, layers and nodes. They are taken on training batches, so this fits in memory wherever
    training does.
    """
    model.eval()
    measured = []
    for batch in islice(prepared.loader.training(prepared.split.train), _BATCHES):
        by_layer: list[Tensor] = []
        model.encode(batch.inputs, by_layer)
        for graph, weights in zip(batch.inputs.graphs, by_layer, strict=True):
            mass = graph.sum(weights.float().abs().mean((1, 2)))
            measured.append(torch.stack([graph.whole_degrees()[1].float(), mass]).cpu().numpy())
    degrees, masses = np.hstack(measured)
    bins = np.frexp(degrees)[1]
    members = [bins == x for x in np.unique(bins[degrees > 0])]
    return [(float(f"{degrees[x].mean():.4g}"), float(f"{masses[x].mean():.4g}")) for x in members]
