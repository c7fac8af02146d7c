"""Our metrics give what OGB's own `Evaluator` gives."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest
import torch

from egt_dgl.datasets.io.formats.ogb import METRIC_NAMES, describe, import_ogb
from egt_dgl.metrics import METRICS

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ogb"), reason="needs the extra 'ogb'")


@pytest.mark.parametrize("name", ["ogbg-molbace", "ogbg-moltox21", "ogbg-molmuv", "ogbg-molesol", "ogbn-arxiv"])
def test_the_evaluator_agrees(name):
    about, rng = describe(name), np.random.default_rng(0)
    evaluator = import_ogb("ogb.graphproppred" if "ogbg" in name else "ogb.nodeproppred").Evaluator(name)
    metric = METRIC_NAMES[about["eval metric"]]
    width = int(about["num classes" if metric == "accuracy" else "num tasks"])
    outputs = rng.normal(size=(300, width)).round(1)  # with ties
    if metric == "accuracy":
        labels = np.where(rng.random(300) < 0.5, outputs.argmax(1), 0)
        given = {"y_true": labels[:, None], "y_pred": outputs.argmax(1)[:, None]}
    else:
        labels = outputs + rng.normal(size=outputs.shape)
        labels = labels if metric == "rmse" else (labels > 0).astype(float)
        if width > 1:
            labels[rng.random(labels.shape) < 0.2] = np.nan
            labels[:, 0] = 0  # a target of one class does not count
        given = {"y_true": labels, "y_pred": outputs}
    theirs = evaluator.eval(given)[evaluator.eval_metric] * (1 if metric == "rmse" else 100)
    assert METRICS[metric].function(torch.tensor(outputs), torch.tensor(labels)).item() == pytest.approx(theirs)


def test_importing_ogb_starts_no_thread():
    """With the package `outdated`, ogb would ask PyPI for its latest version. Here no thread can really start."""
    program = (
        "import threading; from egt_dgl.datasets.io.formats.ogb import import_ogb;"
        "threading.Thread.start = lambda thread: print('started'); import_ogb('ogb')"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == ""
