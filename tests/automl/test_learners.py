"""What is saved of a learner predicts as scikit-learn does, and no method exceeds its budget unasked."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn import ensemble

from egt_dgl.automl.calibration import fit_scale
from egt_dgl.automl.candidates import learners, trees
from egt_dgl.automl.candidates.base import MaskedData, Skipped
from egt_dgl.automl.candidates.tabular import TabularCandidate, standardise
from egt_dgl.automl.conformal import fit_margins
from egt_dgl.automl.ensemble import average, fit_weights
from egt_dgl.datasets import from_arrays
from egt_dgl.datasets.descriptors import degree_profile, graph_descriptors

NO_EDGES, BINARY, NUMERIC = np.zeros((2, 0), int), np.array([True]), np.array([False])
RNG = np.random.default_rng(0)
TABLE, NEW = RNG.standard_normal((2, 300, 5)).astype(np.float32)
AMOUNT = TABLE[:, 0] * TABLE[:, 1] + TABLE[:, 2]


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_trees_as_arrays(classes):
    target = np.digitize(AMOUNT, [-0.5, 0.5][: classes - 1]) if classes else AMOUNT
    kind = "Classifier" if classes else "Regressor"
    forest = getattr(ensemble, f"RandomForest{kind}")(7, random_state=0).fit(TABLE, target)
    arrays, expected = trees.flatten(forest), forest.predict_proba(NEW) if classes else forest.predict(NEW)
    for table in (NEW, sparse.csr_matrix(NEW)):
        np.testing.assert_allclose(trees.sum_of_leaves(arrays, table), expected.reshape(300, -1), atol=1e-5)
    arrays["children"][0] = 0
    with pytest.raises(ValueError, match="leads back"):
        trees.sum_of_leaves(arrays, NEW)


@pytest.mark.parametrize("classes", [0, 2])
def test_the_linear_penalty_is_the_inverse_of_c(classes):
    target = (AMOUNT > 0).astype(int) if classes else AMOUNT
    state = learners.LINEAR.fit(learners.Problem(TABLE, target, classes, 1, 0), 0.02)
    outputs = learners.LINEAR.predict(state, TABLE)[:, 0]
    errors = target - (special.expit(outputs) if classes else outputs)
    np.testing.assert_allclose(0.02 * errors @ TABLE, state["weight"][:, 0], atol=2e-3)  # the gradient is zero


@pytest.mark.parametrize("learner", [learners.LINEAR, learners.FOREST, learners.BOOSTING])
def test_absent_classes_gaps_and_constant_targets(learner):
    candidate = TabularCandidate(
        name="", learner=learner, table=lambda _, items: TABLE[items], hyperparameter=learner.grid[-1]
    )

    def outputs(labels, known):
        data = MaskedData.of(from_arrays(NO_EDGES, TABLE, labels), known)
        return candidate.fit(data).predict(data, np.arange(300))

    classes = np.where(np.arange(300) == 0, 1, 2 * (TABLE[:, 0] > 0))
    assert (outputs(classes, np.arange(1, 200)).argmax(1) == classes)[200:].mean() > 0.9
    flags = np.column_stack([np.where(np.arange(300) % 3, TABLE[:, 0] > 0, -1), np.ones(300, int), np.full(300, -1)])
    flags[-1, 1:] = 0
    found = outputs(flags, np.arange(200))
    assert ((found[:, 0] > 0) == (TABLE[:, 0] > 0))[200:].mean() > 0.9 and (found[:, 1] > 5).all()
    assert (found[:, 2] == 0).all()
    with pytest.raises(Skipped, match="for its time"):
        learner.fit(learners.Problem(TABLE, AMOUNT, 0, 1e-9, 0), 1)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_new_data_is_scaled_as_in_training_however_it_is_stored(form):
    data = MaskedData(None, None, None)
    expected = sparse.csr_matrix(standardise(data, "", form(TABLE))).toarray()
    for other in (np.asarray, sparse.csr_matrix):
        found = sparse.csr_matrix(standardise(data, "", other(TABLE[:9]))).toarray()
        np.testing.assert_allclose(found, expected[:9], rtol=1e-5)


def test_descriptors_do_not_depend_on_the_order_of_the_nodes():
    edges = np.array([[0, 1, 2, 3, 7, 6, 5, 4, 8, 8, 8], [1, 2, 0, 2, 6, 5, 7, 5, 9, 10, 11]])
    data = from_arrays(edges, np.eye(2)[[0, 1, 0, 1, 1, 0, 1, 0, 0, 1, 0, 1]], sizes=[4, 4, 4])
    amounts, counts = graph_descriptors(data)
    assert (amounts[0] == amounts[1]).all() and (counts[0] != counts[1]).nnz == 0 < (counts[0] != counts[2]).nnz
    logs = np.log([3, 3, 2])  # node 2's neighbours have the degrees 2, 2 and 1
    expected = [np.log(4), np.log(4), logs.mean(), logs.std(), logs.min(), logs.max()]
    np.testing.assert_allclose(degree_profile(data.edges, 12)[2], expected, rtol=1e-5)


def test_calibration_weights_and_intervals_find_the_truth():
    logits = 2 * RNG.standard_normal((5000, 3))
    labels = (logits + RNG.gumbel(size=logits.shape)).argmax(1)
    assert fit_scale(4 * logits, labels, None) == pytest.approx(0.25, rel=0.1)
    assert fit_scale(logits, logits.argmax(1), None) < 55
    weights = fit_weights(np.stack([logits, logits[::-1]]), labels, None)
    assert weights.tolist() == [1, 0]
    errors = RNG.standard_normal((2, 5000, 1)) * np.array([1, 2])[:, None, None]
    weights = fit_weights(errors, np.zeros((5000, 1)), NUMERIC)
    np.testing.assert_allclose(weights, [0.8, 0.2], atol=0.03)
    assert fit_margins(errors[1], np.zeros((5000, 1))) == pytest.approx([2 * 1.645], rel=0.05)
    assert average(np.array([[[0.0]], [[np.inf]]]), np.array([0.5, 0.5]), BINARY) == pytest.approx(np.log(3))
