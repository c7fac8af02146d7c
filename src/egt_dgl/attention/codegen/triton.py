"""Launch generated sweeps on a GPU. No binary depends on the graph, so the checked one serves any."""

from collections.abc import Sequence
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any, cast

import torch
from torch import Tensor

from egt_dgl.attention.backends.triton import launch, launcher
from egt_dgl.attention.codegen import triton_source
from egt_dgl.attention.codegen.cache import cached_file
from egt_dgl.attention.codegen.ir import ancestors
from egt_dgl.attention.codegen.program import DST, SHARED, NotFusable
from egt_dgl.attention.codegen.schedule import Sweep
from egt_dgl.attention.graph.adjacency import Adjacency

READS_ANY_TYPE = True

# Without fusion an expression gives the same bits in every pass, which a softmax and the ties of a maximum rely on.
_OPTIONS = {"enable_fp_fusion": False}
_NUMBERS_IN_A_TILE, _NUMBERS_FOR_A_WARP = 512, 256


def launchers(sweeps: Sequence[Sweep], *_: object) -> list["Launcher"]:
    """Write a kernel for each sweep. Triton compiles it at its first launch."""
    maxima = (
        term for sweep in sweeps for one in sweep.passes for x, term in one.reductions.items() if x.op == "row_max"
    )
    if any(x.shape.width > 1 and x.op == "sum_heads" for x in ancestors(maxima)):
        # Such a sum is too large to store, and Triton may add it up in another order when it is computed again.
        raise NotFusable("the GPU kernels lack a maximum or softmax of a sum over the heads")
    return [Launcher(sweep) for sweep in sweeps]


def readable(x: Tensor, has_rows: bool) -> Tensor:
    """Return `x`, or a copy if Triton would not take it for a new contiguous tensor."""
    return cast(Tensor, launch.aligned(x))


@cache
def _kernel(source: str) -> Any:
    """Import the source from a file, as Triton reads a kernel's text from there."""
    path = cached_file(source, ".py", lambda path: path.write_text(source, encoding="utf-8"))
    spec = spec_from_file_location(f"egt_dgl_kernel_{path.stem[:16]}", path)
    assert spec is not None and spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.sweep


class Launcher:
    """A launcher runs one sweep: in one launch, and in one more for each further phase if the graph may have hubs."""

    def __init__(self, sweep: Sweep) -> None:
        self.by, self.kernel = "dst" if sweep.by == DST else "src", _kernel(triton_source.source(sweep))
        self.phases, self.partial_size = triton_source.phases(sweep), triton_source.partial_size(sweep)
        self.shared = [buffer.name for buffer in sweep.results if buffer.home == SHARED]
        size = max(triton_source.padded(x.shape.heads) * triton_source.padded(x.shape.width) for x in sweep.values)
        edges = max(1, min(16, _NUMBERS_IN_A_TILE // size))
        self.tiling = {"BLOCK_E": edges, "num_warps": max(1, min(8, edges * size // _NUMBERS_FOR_A_WARP))}

    def __call__(self, graph: Adjacency, tensors: dict[str, Tensor], seeds: Tensor | None) -> None:
        """Run the sweep on these tensors, which are named as its buffers are."""
        indptr, indices, edge = rows = graph.rows(self.by)
        nodes, edges = rows.num_rows, rows.num_edges
        windows, window = launch.windows(edges, graph.row_bound)
        sums = {name: indptr.new_empty((nodes, *tensors[name].shape), dtype=torch.float32) for name in self.shared}
        arguments = {
            **tensors, **sums, **self.tiling, "indptr": indptr, "indices": indices, "edge": edge, "seeds": seeds,
            "partial": indptr.new_empty(windows * self.partial_size + 1, dtype=torch.float32),
            "rows": nodes, "edges": edges, "window": window, "windows": windows,
        }  # fmt: skip
        for phase in range(self.phases if windows else 1):
            arguments["phase"] = phase
            launcher.launch(self.kernel, (windows if phase else windows + nodes, 1), arguments, _OPTIONS)
        for name, terms in sums.items():
            if tensors[name].dtype == terms.dtype:
                torch.sum(terms, 0, out=tensors[name])
            else:
                tensors[name].copy_(terms.sum(0))
