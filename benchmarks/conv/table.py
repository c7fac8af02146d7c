"""Write the rows of conv.csv as a Markdown page."""

from pathlib import Path

import pandas as pd

_COLUMNS = "Layer", "Width", "Fused", "Equal", "PyG, ms", "Ours, ms", "Speed-up", "PyG, MB", "Ours, MB", "Why not fused"


def write_page(path: Path, graph: str) -> str:
    """Write the page beside the CSV file, and return its summary."""
    rows = pd.read_csv(path).sort_values("layer", key=lambda names: names.str.lower())
    fused = rows[rows["fused"]]
    summary = (
        f"{len(fused)} of the {len(rows)} layers are fused, "
        f"and {int((fused.get('speedup', pd.Series()) >= 2).sum())} of those are at least twice as fast."
    )
    lines = [
        "# PyG's layers after `convert`",
        "",
        f"{summary} The others run PyG's own code.",
        "",
        f"`make bench-conv` times a forward and backward pass on {graph}, here on {rows['machine'].iloc[0]} with "
        f"{rows['threads'].iloc[0]} threads. Times are medians. MB is the rise in peak memory, which varies by a "
        "quarter between calls. Equal means that outputs and gradients differ by at most a thousandth of their norm; "
        f"`{path.name}` has the differences.",
        "",
        _line(*_COLUMNS),
        _line(*["---"] * len(_COLUMNS)),
        *map(_row, rows.to_dict("records")),
    ]
    path.with_suffix(".md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return summary


def _row(row: dict) -> str:
    name, why = f"`{row['layer']}`", row["why"] if isinstance(row["why"], str) else ""
    if pd.isna(row.get("speedup")):
        return _line(name, "", "no", *[""] * 6, why)
    answers = ("yes" if row[key] else "no" for key in ("fused", "equal"))
    times, memory = ([f"{row[f'{method}_{unit}']:.0f}" for method in ("pyg", "ours")] for unit in ("ms", "mb"))
    return _line(name, f"{row['width']:.0f}", *answers, *times, f"{row['speedup']:.1f}×", *memory, why)


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
