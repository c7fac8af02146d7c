"""Layers in DGL's style refuse PyG's `to_hetero` and explainers, which would give wrong answers around them.

Those tools look through a model's modules for PyG's `MessagePassing`, take any other to ignore the edges, and have
no hook by which a module could object. So the layer notices who is looking.
"""

from types import FrameType

_TOOLS = {
    "torch_geometric.nn.fx": "to_hetero",
    "torch_geometric.explain.": "explainers",
    "torch_geometric.contrib.explain.": "explainers",
    "torch_geometric.utils.embedding": "explainers",
}


def refuse_pyg_tools(layer: object, frame: FrameType | None) -> None:
    """Raise if `frame` asks for the layer's modules for one of those tools, outside any `MessagePassing` module."""
    owners = []
    while frame and frame.f_code.co_name in ("named_modules", "modules"):
        owners.append(frame)
        frame = frame.f_back
    if frame is None or frame.f_code.co_name == "clear_masks":  # all that an explanation of features alone does
        return
    for module, tool in _TOOLS.items():
        if frame.f_globals.get("__name__", "").startswith(module):
            if any(hasattr(owner.f_locals.get("self"), "propagate") for owner in owners):
                return
            raise TypeError(
                f"PyG's {tool} would not see that {type(layer).__name__} passes messages, and would give wrong "
                "answers; use egt_dgl.pyg.EGTConv, or another layer of egt_dgl.pyg, in its place"
            )
