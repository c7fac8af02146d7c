"""The network for several tables, in which each target attends to the latest rows along each of its paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from egt_dgl.nn.models.architectures import Architecture
from egt_dgl.nn.models.inputs import Inputs
from egt_dgl.nn.models.model import Model
from egt_dgl.nn.models.stack import Stack


@dataclass(frozen=True)
class EntityInputs(Inputs):
    """The inputs of an `EntityModel`, whose graphs lead from sampled rows to the targets, and whose nodes are those.

    Attributes:
        sampled: For each type, the `[rows, its width]` features of its sampled rows. The graphs' sources are these,
            end to end.
    """

    sampled: Sequence[Tensor] = ()


class EntityModel(Model):
    """A projection for each type of row, then layers in which the targets attend to their rows, given each one's age.

    Args:
        model: The architecture of the layers.
        in_feats: Not used, as each type has a width of its own.
        out_feats: The number of classes or labels.
        input_widths: The widths of a target's own features, of an edge's age, and then of each type of row.
        options: As for `Model`. Here `degree_profile` says that a target's own features include counts.
    """

    task = "entity"

    def __init__(
        self, model: str | Architecture, in_feats: int, out_feats: int, *, input_widths: Sequence[int], **options: Any
    ) -> None:
        own, edge_feats, *type_feats = input_widths
        super().__init__(model, own, out_feats, **{**options, "edge_feats": edge_feats, "degree_profile": False})
        self.settings = self.settings.updated({"degree_profile": options.get("degree_profile", False)})
        width = self.settings.width
        self.projections = nn.ModuleList(nn.Linear(x, width) for x in type_feats)

    @classmethod
    def takes(cls, architecture: Architecture) -> bool:
        """Tell whether the architecture is a stack of layers that take sources and destinations apart."""
        return architecture.layer is not None and architecture.traits.pairs and not architecture.positions

    def encode(self, inputs: Inputs, attention: list[Tensor] | None = None) -> Tensor:
        """Return the `[targets, width]` vectors that the classifier reads."""
        stack = self.encoder
        assert isinstance(inputs, EntityInputs) and isinstance(stack, Stack) and inputs.edge_feat
        targets = stack.dropout(stack.embedding.of(inputs.nodes))
        projected = [project(x) for project, x in zip(self.projections, inputs.sampled, strict=True)]
        rows = torch.cat([targets[:0], *projected]).relu()
        for index, (graph, ages) in enumerate(zip(inputs.graphs, inputs.edge_feat, strict=True)):
            targets = stack.apply_layer(index, graph, (rows, targets), ages, attention)
        return targets
