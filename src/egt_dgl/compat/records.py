"""This module upgrades the run records, study layouts and tuning journals of earlier releases as they are opened."""

import json
import re
from contextlib import suppress
from typing import Any

Json = dict[str, Any]

FORMER_BACKENDS = ("grakel",)
"""Stored run ids may name these backends. GraKeL computed the WL kernel, with the same results."""


def upgrade_record(record: Json) -> Json:
    """Fill in the keys that a run record of release 0.1.0 lacks.

    That release recorded less about the data, and ran five baselines on DGL whichever backend was asked for.
    """
    on_dgl_alone = "former_data" not in record and record.get("code") in ("GCN", "GAT", "GATv2", "GraphSAGE", "GIN")
    is_ogb = str(record.get("dataset")).startswith(("ogbg-", "ogbn-", "ogbl-"))
    own_split = bool(record["splits"]) if "splits" in record else is_ogb or None
    absent: Json = {"former_data": [], "edge_features": None, "splits": 0, "own_split": own_split}
    return {**absent, "any_backend": on_dgl_alone, **record}


def upgrade_layout(layout: Json) -> Json:
    """Fill in the keys that an old study.json lacks."""
    return {"rule": "validation", "max_runs": {}, **layout}


def upgrade_journal(content: bytes) -> bytes:
    """Return only the complete entries of a tuning journal.

    Release 0.1.0 appended to an unfinished entry, so one may stand on any line.
    """
    complete = []
    for piece in re.split(rb'\n|(?=\{"op_code":)', content):
        with suppress(ValueError, TypeError):
            if "op_code" in json.loads(piece):
                complete.append(piece + b"\n")
    return b"".join(complete)
