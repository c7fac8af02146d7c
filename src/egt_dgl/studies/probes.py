"""This module measures, in float64, which inputs an untrained model can tell apart."""

import numpy as np
import torch

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.targets import Split
from egt_dgl.nn.models.architectures import Architecture
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task
from egt_dgl.tasks.scalings import Scalings
from egt_dgl.training.preparation import PreparedData
from egt_dgl.training.wl_kernel import numbered, refinements


@torch.no_grad()
def _embeddings(data: Dataset, architecture: Architecture, settings: Settings, seed: int) -> np.ndarray:
    data, items = data.with_targets(names=["unused"]), np.arange(len(data.labels))
    loader = find_task(data.task).loader(data, architecture, settings, (seed, 0), torch.device("cpu"))
    if isinstance(loader.features, torch.Tensor):
        loader.features = loader.features.double()
    model = PreparedData(loader, Split(items, items, items), Scalings(), data, {}).new_model().double().eval()
    # Without this bias, negated features reach the first layer negated.
    model.get_parameter("encoder.embedding.bias").zero_()
    if not (found := loader.embed(model, items)).isfinite().all():
        raise FloatingPointError("the untrained model's outputs are not finite")
    return found.numpy()


def output_change(data: Dataset, architecture: Architecture, settings: Settings, seed: int) -> float:
    """Return the largest difference between the outputs at nodes 0 and 1."""
    first, second = _embeddings(data, architecture, settings, seed)[:2]
    return float(np.abs(first - second).max())


def unseparated_pairs(data: Dataset, architecture: Architecture, settings: Settings, seed: int) -> float:
    """Count the pairs of graphs whose readouts differ only by rounding, which is measured on permuted copies."""
    rng = np.random.default_rng(seed)
    # The graphs move too, since a matrix product rounds its last rows differently from the rest.
    place = np.roll(np.arange(len(data.sizes)), 1)
    order = np.lexsort((rng.random(data.num_nodes), place[data.graph_of_node]))
    edges = rng.permutation(np.argsort(order)[data.edges], axis=1)
    node_ptr = np.cumsum([0, *data.sizes[place.argsort()]])
    permuted = data.with_edges(edges, data.edge_features).with_features(data.features.rows(order))
    permuted = permuted.with_collection(node_ptr=node_ptr)
    found, again = (_embeddings(x, architecture, settings, seed) for x in (data, permuted))
    rounding = max(np.abs(found - again[place]).max(), 4 * np.spacing(np.abs(found).max()))
    group = np.zeros(len(found), np.int64)
    for column in found.T:
        order = np.lexsort((column, group))
        apart = (np.diff(group[order]) > 0) | (np.diff(column[order]) > 2 * rounding)
        group[order] = np.concatenate([[0], apart.cumsum()])
    return _pairs(group)


def unseparated_by_wl(data: Dataset, rounds: int) -> float:
    """Count the pairs of graphs that the 1-WL test does not separate, starting from constant colours."""
    *_, colours = refinements(data.edges, [0] * data.num_nodes, rounds)
    graphs = np.split(np.array(colours), data.sizes.cumsum()[:-1])
    return _pairs(np.array(numbered([tuple(sorted(graph)) for graph in graphs])))


def _pairs(group: np.ndarray) -> float:
    sizes = np.bincount(group)
    return float((sizes * (sizes - 1) // 2).sum())


PROBES = {"change": output_change, "pairs": unseparated_pairs}
