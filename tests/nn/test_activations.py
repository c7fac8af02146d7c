"""Any activation works through the layer, the settings and the models."""

import pytest
import torch
from support import random_edges
from torch import nn

from egt_dgl import EGTLayer, settings
from egt_dgl.attention.activations import ACTIVATIONS
from egt_dgl.errors import InputError
from egt_dgl.nn import NodeModel

EDGES = random_edges(12, 12, 60)


class Tempered(nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(heads))

    def forward(self, scores):
        return (scores / self.temperature).sigmoid()


def output(**options):
    torch.manual_seed(0)
    return EGTLayer(8, 8, 2, edge_feats=3, **options)(EDGES, 3 * torch.randn(12, 8), edge_feat=torch.randn(60, 3))


@pytest.mark.parametrize("aggregate", ["sum", "normalised"])
def test_a_function_a_module_and_a_clamp_compute_what_they_say(aggregate):
    for activation in (torch.sigmoid, Tempered(2)):
        torch.testing.assert_close(output(activation=activation, aggregate=aggregate), output(aggregate=aggregate))
    by_hand = output(activation=lambda scores: scores.clamp(-1, 1).sigmoid(), aggregate=aggregate)
    torch.testing.assert_close(output(clamp=1, aggregate=aggregate), by_hand)
    assert not torch.allclose(by_hand, output(aggregate=aggregate), atol=0.01)


@pytest.mark.parametrize("given", [Tempered, Tempered(2)], ids=["class", "module"])
def test_each_layer_trains_moves_and_saves_a_module_of_its_own(given):
    model = NodeModel("EGT", 5, 3, width=8, heads=2, activation=given).double()
    model(EDGES, torch.randn(12, 5).double()).square().sum().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    first, second = (value for key, value in model.state_dict().items() if key.endswith("activation.temperature"))
    assert first.dtype == torch.float64 and (first != 1).all() and (first != second).all()
    assert given is Tempered or given.temperature.tolist() == [1, 1]


def test_an_activation_sees_all_edges_when_only_some_rows_are_wanted():
    model = NodeModel("EGT", 5, 3, activation=lambda scores: (scores - scores.mean(0)).sigmoid()).eval()
    x, rows = torch.randn(12, 5), torch.tensor([1, 4])
    torch.testing.assert_close(model(EDGES, x, rows=rows), model(EDGES, x)[rows])


def test_repr_shows_it():
    assert "activation='relu', clamp=5," in repr(EGTLayer(8, 8, 2, activation="relu", clamp=5))
    assert "activation=erf," in repr(EGTLayer(8, 8, 2, activation=torch.erf))
    assert "activation=Tempered," in repr(EGTLayer(8, 8, 2, activation=Tempered(2)))


def test_settings_know_the_ops_names_and_never_run_a_file(tmp_path):
    assert settings.ACTIVATIONS == ACTIVATIONS
    (tmp_path / "mine.py").write_text("from torch import sigmoid")
    stored = settings.Settings(activation=torch.erf).changes()["activation"]
    for text in (f"{tmp_path}/mine.py:sigmoid", stored):
        with pytest.raises(InputError, match="choose from: sigmoid"):
            NodeModel("EGT", 5, 3, activation=text)
