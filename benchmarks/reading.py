"""Time and peak memory of reading a CSV file, beside pandas.read_csv on the same file.

    python benchmarks/reading.py --out results/reference/benchmarks/reading.csv

`tables` opens the files and infers their schema, which is the step that does what pandas does. `dataset` is all of
`read_dataset`: it also joins the ids, adds each edge's reverse, sorts the edges and builds the features.
Each call runs in a new process, with the file in the page cache. Both may use all cores. The memory needs Linux.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from egt_dgl.datasets.io.infer.graph import infer_graph_schema
from egt_dgl.datasets.io.parse import read_graph_tables
from egt_dgl.datasets.sources import Source

CASES = ("edges with numbered ids", "edges with named ids", "nodes with features")
STEPS = ("pandas", "tables", "dataset")
EDGES_PER_NODE = 10


def write_files(case: str, rows: int, folder: Path) -> None:
    """Beside a table of nodes, the edges are a thousand rows."""
    rng, is_of_nodes = np.random.default_rng(0), case.startswith("nodes")
    ends = rng.integers(rows, size=(2, 1000)) if is_of_nodes else rng.integers(rows // EDGES_PER_NODE, size=(2, rows))
    tables = {"edges": dict(zip(("source", "target"), map(pa.array, ends), strict=True))}
    if "named" in case:
        named = {key: pc.binary_join_element_wise("user", x.cast("string"), "_") for key, x in tables["edges"].items()}
        tables["edges"] = named
    if is_of_nodes:
        numbers = {f"x{i}": rng.normal(size=rows).round(4) for i in range(4)}
        words = {key: pa.array(list("abcdefgh")).take(rng.integers(8, size=rows)) for key in ("kind", "group")}
        tables["nodes"] = {"id": rng.permutation(rows), **numbers, **words}
    for name, columns in tables.items():
        with (folder / f"{name}.csv").open("wb") as file:
            file.write(",".join(columns).encode() + b"\n")
            pyarrow.csv.write_csv(
                pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            )


def memory_mb(field: str) -> float:
    """VmRSS, or its peak VmHWM, of this process."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def measure(step: str, folder: Path) -> dict[str, float]:
    files = {path.stem: path for path in folder.glob("*.csv")}
    source = Source.of(**files, **({"label": "group"} if "nodes" in files else {"task": "link"}))
    resident, start = memory_mb("VmRSS"), time.perf_counter()
    if step == "pandas":
        [pd.read_csv(path) for path in files.values()]
    elif step == "tables":
        schema, inputs = source.stated_schema(folder)
        infer_graph_schema(read_graph_tables(inputs, schema, None, folder), schema)
    else:
        source.load()
    return {"seconds": time.perf_counter() - start, "peak_mb": memory_mb("VmHWM") - resident}


def compare(folder: Path, rounds: int) -> dict[str, float]:
    """Each step's medians, and their ratios to those of pandas. The steps take turns."""
    found: dict[str, list[dict[str, float]]] = {step: [] for step in STEPS}
    for step in STEPS * rounds:
        command = [sys.executable, "-W", "ignore", __file__, "--measure", step, str(folder)]
        found[step].append(json.loads(subprocess.check_output(command)))
    row: dict[str, float] = {}
    for unit, ratio in (("seconds", "time"), ("peak_mb", "memory")):
        medians = {step: statistics.median(x[unit] for x in found[step]) for step in STEPS}
        row |= {f"{step}_{unit}": round(value, 3) for step, value in medians.items()}
        row |= {f"{step}_{ratio}_ratio": round(medians[step] / medians["pandas"], 2) for step in STEPS[1:]}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--cases", nargs="+", default=[""], metavar="WORD", help="numbered, named or nodes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="a CSV file, whose rows for other cases are kept")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure[0], Path(options.measure[1]))))
        return
    for case in (case for case in CASES if any(word in case for word in options.cases)):
        for rows in options.rows:
            with tempfile.TemporaryDirectory() as name:
                write_files(case, rows, Path(name))
                size = round(sum(path.stat().st_size for path in Path(name).iterdir()) / 2**20, 1)
                row = {"case": case, "rows": rows, "file_mb": size, **compare(Path(name), options.rounds)}
            table = pd.DataFrame([{**row, "rounds": options.rounds, "cores": pa.cpu_count(), "pandas": pd.__version__}])
            print(table.T.to_string(header=False), flush=True)
            if options.out:
                table = pd.concat([pd.read_csv(options.out), table]) if options.out.exists() else table
                table = table.drop_duplicates(["case", "rows"], keep="last").sort_values(["case", "rows"])
                table.to_csv(options.out, index=False)


if __name__ == "__main__":
    main()
