"""PyG's `models.GAT` with a sigmoid in place of its softmax, under several powers of the degree: borrowed.csv.

It chooses the default `degree_power` of the replacement layers. No test label is read.
"""

from itertools import product

import pandas as pd
import torch
from torch.nn import functional as F
from torch_geometric.nn.models import GAT

from benchmarks.real import arguments, sorted_edges
from benchmarks.timing import Row, Table
from egt_dgl.datasets import Dataset
from egt_dgl.datasets.features import dense
from egt_dgl.datasets.splits import split_items
from egt_dgl.interop.convert import convert
from egt_dgl.settings import Settings

WEIGHTINGS = [("softmax", 0.0), *(("sigmoid", power) for power in (0.0, 0.5, 0.75, 0.9, 1.0))]
SEEDS, EPOCHS, VALIDATE_EVERY = 3, 75, 5


def train(data: Dataset, activation: str, power: float, seed: int, device: torch.device) -> Row:
    """The first epoch's loss, and the best validation accuracy in per cent."""
    x = torch.tensor(dense(data.features.values), dtype=torch.float32, device=device)
    y, (edges, _) = torch.tensor(data.labels, device=device), sorted_edges(data, device, loops=False)
    split = split_items(data, Settings(), seed)
    torch.manual_seed(seed)
    model = GAT(x.shape[1], 64, num_layers=2, out_channels=int(y.max()) + 1, heads=4, dropout=0.3).to(device)
    convert(model, activation, degree_power=power)
    optimiser, losses, accuracies = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4), [], []
    for epoch in range(1, EPOCHS + 1):
        optimiser.zero_grad()
        loss = F.cross_entropy(model.train()(x, edges)[split.train], y[split.train])
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        if epoch % VALIDATE_EVERY == 0:
            with torch.no_grad():
                right = model.eval()(x, edges)[split.validation].argmax(1) == y[split.validation]
            accuracies.append(100 * right.float().mean().item())
    return {"first_loss": round(losses[0], 2), "validation": round(max(accuracies), 2)}


def main() -> None:
    datasets, device, out = arguments(["Photo", "Cora", "Computer"])
    table = Table(out / "borrowed.csv")
    for data, (activation, power), seed in product(datasets, WEIGHTINGS, range(SEEDS)):
        about = {"graph": data.name, "activation": activation, "degree_power": power, "seed": seed}
        table.add([about | train(data, activation, power, seed, device)])
    groups = pd.DataFrame(table.rows).groupby(["graph", "activation", "degree_power"], sort=False)
    print(groups[["first_loss", "validation"]].agg(["mean", "std"]).round(1))


if __name__ == "__main__":
    main()
