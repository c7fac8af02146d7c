"""Fuse a user's elementwise activation with a named score, which is how the layers get one."""

from collections.abc import Hashable
from contextlib import suppress
from weakref import WeakSet

from torch import Tensor

from egt_dgl.attention.activations import Activation, custom_weights, takes_graph
from egt_dgl.attention.codegen.edges import Edges, widened
from egt_dgl.attention.codegen.program import NotFusable
from egt_dgl.attention.codegen.propagation import propagate
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import Attended, Operands, Variant, as_type, sum_type
from egt_dgl.native import dispatch

_HOMES = {"dst": ("q", "q_edge"), "src": ("k", "v"), "edge": ("edge_feat", "edge_attr", "bias", "edge_weight")}
_refused: WeakSet[Activation] = WeakSet()  # an activation may count its calls, so a vain attempt is not repeated


def attend_if_fusable(graph: Adjacency, operands: Operands, variant: Variant, backend: str) -> Attended | None:
    """Compute a member of the family in one generated kernel, or return None if that cannot be done."""
    activation, formula, dtype = variant.activation, variant.score.formula, operands.v.dtype
    if not dispatch.is_eager() or isinstance(activation, str) or formula is None or not variant.gives_sums:
        return None
    if takes_graph(activation) or (isinstance(activation, Hashable) and activation in _refused):
        return None

    was_called = False

    def function(edges: Edges) -> list[Tensor]:
        nonlocal was_called
        was_called = True
        rows = {**edges.dst, **edges.src, **edges.data}
        x = operands._replace(**{name: as_type(y, sum_type(dtype)) for name, y in rows.items()})
        scores = formula(x, variant)
        if variant.clamp is not None:
            scores = scores.clamp(-variant.clamp, variant.clamp)
        weights = widened(custom_weights(activation, scores, graph, dtype, may_be_masked=x.bias is not None))
        weights = weights if x.edge_weight is None else weights * x.edge_weight
        weights = edges.dropout(weights, variant.dropout).unsqueeze(2)
        results = [weights * (x.v + x.edge_feat if x.edge_feat is not None and variant.score.adds_to_message else x.v)]
        if x.edge_attr is not None:
            results.append(weights * x.edge_attr.unsqueeze(1))
        if variant.gives_weights:
            results.append(weights)
        return [as_type(y, dtype) for y in results]

    given = operands._asdict()
    dst, src, edge = ({name: given[name] for name in names if given[name] is not None} for names in _HOMES.values())
    reduce = ["sum"] * (1 + ("edge_attr" in edge)) + [None] * variant.gives_weights
    try:
        out = propagate(graph, function, dst=dst, src=src, edge=edge, reduce=reduce, backend=backend, fallback=False)
    except NotFusable:
        if was_called:
            with suppress(TypeError):  # some callables cannot be put in the set
                _refused.add(activation)
        return None
    return Attended(out[0], out[1] if "edge_attr" in edge else None, out[-1] if variant.gives_weights else None)
