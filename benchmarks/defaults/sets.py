"""The data sets are given as options of `read_dataset`. The list was fixed before any test set was scored."""

from pathlib import Path

import pandas as pd

from egt_dgl.datasets.catalogue import data_folder

Options = dict[str, object]

_TOX21 = "NR-AR,NR-AR-LBD,NR-AhR,NR-Aromatase,NR-ER,NR-ER-LBD,NR-PPAR-gamma,SR-ARE,SR-ATAD5,SR-HSE,SR-MMP,SR-p53"


def all_sets(movielens: Path | None) -> dict[str, Options]:
    """Return the sets by name. MovieLens may not be passed on, so its path is given."""
    folder = data_folder()
    twitch, facebook, tox21 = folder / "csv/twitch", folder / "csv/facebook", folder / "smiles/tox21.csv.gz"

    def molecules(name: str, label: str) -> Options:
        return {"graphs": folder / f"ogb/ogbg_mol{name}/mapping/mol.csv.gz", "smiles": "smiles", "label": label}

    sets: dict[str, Options] = {
        **{name: {"path": name} for name in ("Cora", "Pubmed", "minesweeper", "tolokers", "PROTEINS")},
        **{name: {"path": name, "split": "public"} for name in ("Photo", "Computer")},
        **{name: {"path": folder / f"heterophilous/{name}.npz"} for name in ("actor", "chameleon_filtered")},
        "Twitch": {
            **{x: twitch / f"{x}.csv" for x in ("edges", "features")},
            "nodes": twitch / "target.csv",
            "label": "target",
        },
        "Facebook, no features": {
            "edges": facebook / "edges.csv.gz",
            "nodes": facebook / "target.csv.gz",
            "label": "target",
        },
        "BACE": molecules("bace", "Class"),
        "ESOL": molecules("esol", "measured log solubility in mols per litre"),
        "Cora's links": {"path": "Cora", "task": "link"},
        "Twitch's links": {"edges": twitch / "edges.csv", "task": "link"},
    }
    if tox21.exists():
        sets["Tox21, 2,000"] = {
            "graphs": pd.read_csv(tox21).sample(2000, random_state=0),
            "smiles": "smiles",
            "label": _TOX21,
        }
    if movielens:
        ratings = pd.read_csv(movielens, sep="\t", skiprows=1, usecols=[0, 1], names=["user", "item"])
        sets["MovieLens-100k"] = {"edges": ratings, "bipartite": True}
    return sets
