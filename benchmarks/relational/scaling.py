"""`python -m benchmarks.relational.scaling` times `egt train` and `egt predict` on one and ten million orders."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from benchmarks.relational.shop import shop
from egt_dgl.reports.tables import pipe_table
from egt_dgl.utils.files import write_csv, write_text

_KEY = """\
`python -m benchmarks.relational.scaling` runs each command once, with its defaults, on a generated shop in Parquet.
The shop has a customer for every 100 orders. Training asks about each on six dates, and predicting on one."""


def run(*arguments: object) -> tuple[float, float]:
    """Run `egt` in a process of its own, and return its seconds and its peak memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "egt_dgl", *map(str, arguments), "--device", "cpu"])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"egt {arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def write_shop(orders: int, folder: Path) -> int:
    """Write the tables, the targets and those of the last date as Parquet, and return the number of targets."""
    (folder / "shop").mkdir()
    tables, targets = shop(orders)
    for name, table in tables.items():
        table.to_parquet(folder / "shop" / f"{name}.parquet", index=False)
    targets.to_parquet(folder / "churn.parquet", index=False)
    targets[targets["date"] == targets["date"].max()].drop(columns="churn").to_parquet(
        folder / "today.parquet", index=False
    )
    return len(targets)


def main() -> None:
    """Measure each size, and write a row for it."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"))
    options, rows = parser.parse_args(), []
    for orders in options.orders:
        with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            folder = Path(name)
            row: dict[str, float] = {"orders": orders, "targets": pool.submit(write_shop, orders, folder).result()}
            pool.shutdown()  # a child starts with its parent's peak memory, so the shop is made in another process
            tables, model = ("--tables", folder / "shop", "--targets"), folder / "model"
            row["train seconds"], row["train GB"] = run(
                "train", *tables, folder / "churn.parquet", "--time", "date", "--label", "churn", "--out", model
            )
            row["predict seconds"], row["predict GB"] = run(
                "predict", model, *tables, folder / "today.parquet", "--out", folder / "p.csv"
            )
        rows.append(row | {"cores": os.cpu_count()})
        write_csv(options.out / "tables-scaling.csv", pd.DataFrame(rows), "%.4g")
    table = pipe_table([[f"{x:,.1f}".removesuffix(".0") for x in row.values()] for row in rows], list(rows[0]))
    write_text(options.out / "tables-scaling.md", f"# Time and memory on several tables\n\n{_KEY}\n\n{table}\n")
    print(table)


if __name__ == "__main__":
    main()
