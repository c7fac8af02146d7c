"""Numbers keep their digits, and binary labels may stand beside them."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F

from egt_dgl import train
from egt_dgl.datasets import from_arrays
from egt_dgl.errors import InputError
from egt_dgl.metrics import METRICS
from egt_dgl.tasks.objectives import OBJECTIVES
from egt_dgl.tasks.scalings import label_scaling

RING = np.stack([np.arange(200), np.roll(np.arange(200), 1)])
X = np.random.default_rng(0).normal(size=(200, 2))


@pytest.mark.filterwarnings("ignore:.*leak")
def test_an_offset_of_the_labels_changes_no_score(few_trees_and_resamples):
    near_zero, far = (from_arrays(RING, X, 10 * X[:, 0] + offset) for offset in (0, 1.7e9))
    assert far.fingerprint != from_arrays(RING, X, 10 * X[:, 0] + 1.7e9 + 0.5).fingerprint
    expected, model = (train(data, model="EGT", epochs=20, width=16) for data in (near_zero, far))
    assert model.scores["test"] == pytest.approx(expected.scores["test"], rel=0.01)
    errors = model.predict(from_arrays(RING, X)).prediction - far.labels[:, 0]
    assert errors.pow(2).mean() ** 0.5 < 5


def test_rank_correlation_is_spearman_s_for_numbers_and_follows_roc_auc_for_binary_labels():
    labels, outputs = np.column_stack([X[:, 0], X[:, 0] > 0.5]), np.tile(X.sum(1, keepdims=True), 2)
    labels[:50, 0] = np.nan
    expected = stats.spearmanr(labels[50:, 0], outputs[50:, 0])[0], 2 * roc_auc_score(labels[:, 1], outputs[:, 1]) - 1
    found = METRICS["rank-correlation"].function(torch.from_numpy(outputs), torch.from_numpy(labels))
    assert found.item() == pytest.approx(100 * np.mean(expected))


def test_each_of_mixed_targets_has_its_own_loss_and_scale():
    data = from_arrays(RING, X, np.column_stack([5 + 3 * X[:, 0], X[:, 1] > 0]))
    scaling = label_scaling(data, np.arange(200))
    assert scaling.centre == pytest.approx([5, 0], abs=0.3) and scaling.spread == pytest.approx([3, 1], abs=0.3)
    outputs, labels = torch.from_numpy(X).float(), torch.from_numpy(data.labels)
    expected = F.mse_loss(outputs[:, 0], labels[:, 0]) + F.binary_cross_entropy_with_logits(outputs[:, 1], labels[:, 1])
    found = OBJECTIVES["mixed"].loss(outputs, labels, torch.from_numpy(data.targets.binary_columns))
    assert found.item() == pytest.approx(expected.item() / 2)


def test_a_number_that_is_only_known_after_the_training_set_is_refused():
    labels = np.where(np.arange(200)[:, None] < [0, 165], np.nan, X)
    with pytest.raises(InputError, match=r"the training set has no label of 'target1'.*--split"):
        train(from_arrays(RING, None, labels, time=np.arange(200)), epochs=1)
