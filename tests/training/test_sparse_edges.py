"""Many edge columns of mostly zeros are standardised without becoming dense, and give the same model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse
from support import random_edges

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import Features
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.settings import Settings
from egt_dgl.training.preparation import prepare


@pytest.mark.parametrize("model", ["EGT", "GIN"])
@pytest.mark.parametrize("changes", [{}, {"noise": 0.3}, {"self_loops": False}])
def test_sparse_and_dense_storage_give_the_same_outputs_and_gradients(model, changes):
    rng = np.random.default_rng(0)
    flags = Features.measured([f"flag{i}" for i in range(300)], rng.random((400, 300)) < 0.02)
    nodes, edges = Features.stored(rng.random((50, 4), np.float32)), random_edges(50, 50, 400).numpy()
    data = Dataset.unlabelled("flags", edges, nodes, None, flags).with_labels(rng.integers(2, size=50), ["a", "b"])

    def outputs_and_gradients(edge_features):
        given, settings = data.with_edges(edges, edge_features), Settings(width=16, **changes)
        prepared = prepare(given, MODELS[model], settings, 0, 0, torch.device("cpu"))
        assert sparse.issparse(prepared.loader.data.edge_features.values) or not sparse.issparse(edge_features.values)
        net = prepared.new_model().eval()
        out = net.encode(prepared.loader.whole_graph)
        return out, torch.autograd.grad(out.sin().sum(), list(net.parameters()), allow_unused=True)

    found = outputs_and_gradients(replace(flags, values=sparse.csr_matrix(flags.values)))
    torch.testing.assert_close(found, outputs_and_gradients(flags), atol=1e-3, rtol=1e-3)
