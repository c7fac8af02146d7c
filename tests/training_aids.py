"""What several tests of `train` share."""

import numpy as np


def with_every_candidate(monkeypatch):
    """Makes every candidate a member of every ensemble, with equal weights unless links are predicted."""
    monkeypatch.setattr("egt_dgl.automl.held_out.fit_weights", lambda x, *_: np.full(len(x), 1 / len(x)))
    monkeypatch.setattr("egt_dgl.automl.selection._is_reliably_better", lambda *_: True)
