"""A training epoch with its evaluation, for our model and its plain peers from the same weights."""

from collections.abc import Iterable

import torch

from benchmarks.plain.libraries import OnDGL, OnPyG
from benchmarks.plain.training import Training
from benchmarks.timing import Call
from egt_dgl.datasets import Dataset
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.settings import Settings
from egt_dgl.studies.spec import find_study, read_toml
from egt_dgl.training.epoch import Epoch
from egt_dgl.training.preparation import prepare

LIBRARIES = {"dgl": OnDGL, "pyg": OnPyG, "compiled": OnPyG}


def epochs(model: str, data: Dataset, peers: Iterable[str], device: torch.device) -> dict[str, Call]:
    """A call that runs one epoch, for "ours" and for each peer, at the settings of Table 2 or 4."""
    settings = Settings(**read_toml(find_study("table2" if data.task == "graph" else "table4")).get("settings", {}))
    prepared = prepare(data, MODELS[model], settings, 0, 0, device)
    ours = prepared.new_model()
    with torch.no_grad():
        for parameter in ours.parameters():  # so that none hides a difference by starting at zero or one
            parameter.add_(0.02 * torch.randn_like(parameter))
    torch.compiler.reset()
    calls: dict[str, Call] = {"ours": Epoch(ours, prepared, with_test=True)}
    for peer in peers:
        plain = Training(model, LIBRARIES[peer](), prepared, ours, compiled=peer == "compiled")
        with torch.no_grad():
            found = torch.cat([output for output, _ in plain.outputs(training=False)])
            expected = ours.eval().classifier(prepared.loader.embed(ours, plain.held_out))
        if not (found - expected).norm() <= 1e-3 * expected.norm():
            raise SystemExit(f"{model} on {peer} computes another function than ours")
        calls[peer] = plain.epoch
    return calls
