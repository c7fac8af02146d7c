"""The outputs for very many classes are never held all at once."""

import numpy as np
import pandas as pd
import pytest
import torch
from small_tasks import small_data

from egt_dgl import train
from egt_dgl.errors import TooLarge
from egt_dgl.training import memory, metrics


@pytest.mark.parametrize("weights", [False, True])
def test_blocks_give_what_the_whole_gives(monkeypatch, weights):
    data, whole, in_blocks = small_data("node"), [], []
    data.labels[:20] = 0
    options = {"epochs": 3, "width": 8, "class_weights": weights, "model": "EGT", "refit": False, "label_inputs": False}
    expected = train(data, on_epoch=whole.append, **options)
    chances = expected.predict(data).iloc[:, 2:]
    monkeypatch.setattr(memory, "MANY_CLASSES", 2)
    for module in (memory, metrics):
        monkeypatch.setattr(module, "OUTPUTS_AT_ONCE", 21)
    found = train(data, on_epoch=in_blocks.append, **options)
    pd.testing.assert_frame_equal(pd.DataFrame(in_blocks[-1]), pd.DataFrame(whole[-1]), rtol=1e-3)
    torch.testing.assert_close(found.network.classifier.weight, expected.network.classifier.weight)
    if weights:  # which only the whole outputs' probabilities are freed of
        return
    assert found.metrics.equals(expected.metrics.drop(["rocauc", "ap"])) and found.by_class.equals(expected.by_class)
    assert found.scores["trivial"] == expected.scores["trivial"]
    found.metadata.ensembles = expected.metadata.ensembles  # whose temperature was fitted to all items, not a sample
    likeliest = found.predict(data)
    assert likeliest["prediction"].tolist() == [name[-1] for name in chances.idxmax(axis=1)]
    np.testing.assert_allclose(likeliest.filter(like="probability"), -np.sort(-chances, 1), atol=1e-3)
    with pytest.raises(TooLarge, match="too many for rocauc"):
        train(data, metric="rocauc")


def test_outputs_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 1000)
    with pytest.raises(TooLarge, match="3 classes or targets for 120 labelled items"):
        train(small_data("node"))
