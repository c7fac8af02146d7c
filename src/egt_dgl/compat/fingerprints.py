"""Stored runs and journals of release 0.1.0 know their data by another fingerprint, which is computed here."""

import hashlib
from itertools import product
from typing import Any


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
