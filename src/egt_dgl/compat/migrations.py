"""The records, studies and journals of earlier releases are upgraded here, as they are opened."""

import hashlib
import json
import re
from contextlib import suppress
from itertools import product
from typing import Any

Json = dict[str, Any]

FORMER_BACKENDS = ("grakel",)
"""Stored run ids may name these. GraKeL computed the WL kernel, to the same numbers."""


def upgrade_record(record: Json) -> Json:
    """Complete a record. Release 0.1.0 stored less about the data, and ran five baselines on DGL in any case."""
    on_dgl_alone = "former_data" not in record and record.get("code") in ("GCN", "GAT", "GATv2", "GraphSAGE", "GIN")
    is_ogb = str(record.get("dataset")).startswith(("ogbg-", "ogbn-", "ogbl-"))
    own_split = bool(record["splits"]) if "splits" in record else is_ogb or None
    absent: Json = {"former_data": [], "edge_features": None, "splits": 0, "own_split": own_split}
    return {**absent, "any_backend": on_dgl_alone, **record}


def upgrade_layout(layout: Json) -> Json:
    """Add the keys that the study.json of an earlier release lacks."""
    return {"rule": "validation", "max_runs": {}, **layout}


def upgrade_journal(content: bytes) -> bytes:
    """Keep a journal's whole records. Release 0.1.0 appended to an unfinished one, which may stand on any line."""
    whole = []
    for piece in re.split(rb'\n|(?=\{"op_code":)', content):
        with suppress(ValueError, TypeError):
            if "op_code" in json.loads(piece):
                whole.append(piece + b"\n")
    return b"".join(whole)


def former_fingerprints(data: Any) -> tuple[str, ...]:
    """Hash a `Dataset` as release 0.1.0 did, which took each matrix as stored, and stored numeric tables dense."""
    from scipy.sparse import issparse

    if len(data.splits) > 1 or data.is_bipartite or (data.links and data.links.given):
        return ()
    matrices = [x for x in (data.features, data.edge_features) if x is not None]
    about: list[object] = [(data.task, data.objective, data.metric, len(data.label_names))]
    about += [(tuple(map(int, x.values.shape)), x.numeric, x.categorical) for x in matrices]
    could_be_dense = [issparse(x.values) and x.numeric == x.width for x in matrices]
    found = []
    for as_dense in product(*([False, True] if could else [False] for could in could_be_dense)):
        digest = hashlib.sha256("".join(map(repr, about)).encode())
        arrays = [data.edges, data.labels, data.sizes, *(data.splits[0] if data.splits else ())]
        for x, is_dense in zip((features.values for features in matrices), as_dense, strict=True):
            arrays += (
                [x.indptr.astype("int64"), x.indices.astype("int32"), x.data] if issparse(x) and not is_dense else [x]
            )
        for array in arrays:
            digest.update(repr(array.shape).encode())
            for rows in (array[start : start + 4096] for start in range(0, array.shape[0], 4096)):
                digest.update((rows.toarray() if issparse(rows) else rows).tobytes())
        found.append(digest.hexdigest()[:16])
    return tuple(found)
