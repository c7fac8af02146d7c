"""The command `egt data` lists the named data sets, downloads them, or prints their statistics."""

import sys
from argparse import Namespace

from tabulate import tabulate

from egt_dgl.datasets.catalogue import CATALOGUE, NAMED, data_folder, load_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.edges import without_loops
from egt_dgl.errors import MissingData, TooLarge


def main(arguments: Namespace) -> int:
    """Run the action on the named sets, or by default on all, and return 1 if any could not be loaded."""
    names = [name for given in arguments.names for name in given.split(",") if name]
    if arguments.action == "list":
        rows = [[entry.name, entry.task, entry.state, entry.path] for entry in NAMED.values()]
        print(f"Data folder: {data_folder()}\n\n{tabulate(rows, ['name', 'task', 'state', 'folder'])}")
    at_hand = [name for name, entry in CATALOGUE.items() if entry.state != "missing"]
    loaded, problems = [], []
    for name in names or (CATALOGUE if arguments.action == "fetch" else at_hand):
        try:
            loaded.append(_statistics(load_dataset(name)))
        except (MissingData, TooLarge) as error:
            problems.append(f"egt: {error}")
    for title, column in (("Graph sets (Table 1)", "graphs"), ("Node sets (Table 3)", "nodes")):
        if found := [row for row in loaded if column in row]:
            print(f"\n{title}\n{tabulate(found, 'keys', intfmt=',', floatfmt='.2f')}")
    for problem in problems:
        print(problem, file=sys.stderr)
    return int(bool(problems))


def _statistics(data: Dataset) -> dict[str, object]:
    columns = {"features": data.features.width, "classes": len(data.label_names)}
    if data.graph.collection is None:
        return {"name": data.name, "nodes": data.num_nodes, "edges": data.edges.shape[1], **columns}
    graphs, edges = len(data.sizes), without_loops(data).edges.shape[1] + data.num_nodes
    means = {"mean nodes": data.num_nodes / graphs, "mean edges with self-loops": edges / graphs}
    return {"name": data.name, "graphs": graphs, **means, **columns}
