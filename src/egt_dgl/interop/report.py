"""Tell the user what `convert` has swapped, and what it has left and why."""

from collections import defaultdict

from torch import nn

from egt_dgl.interop.fusing import Fusing, refusals
from egt_dgl.interop.plan import Step, has_softmax, public_name, replacement_for
from egt_dgl.interop.replacement import AttentionReplacement, Replacement, weighting_of

_MOST_NAMES = 3
_NOT_YET = "its first call on a large graph will show whether its messages compile"
_NOT_REACHED = "on the sample it runs the original's code, as no kernel takes such inputs"


def softmaxes_kept(model: nn.Module, steps: list[Step]) -> list[str]:
    """Return a sentence for each module that cannot take another activation in place of its softmax."""
    takers = [step.layer for step in steps if step.takes_activation]
    covered = {id(x) for layer in takers for x in (layer, layer._modules.get("attn"), weighting_of(layer))}
    why_left, sentences = {id(step.layer): step.why_left for step in steps}, []
    for name, layer in model.named_modules():
        if id(layer) in covered or "egt_weighting" in name.split("."):
            continue
        replacement = replacement_for(layer)
        if replacement is not None and issubclass(replacement, AttentionReplacement):
            is_subclass = getattr(layer, "egt_unfused", type(layer)) is not replacement.egt_original
            advice = f"it is a subclass; derive it from {public_name(replacement)} instead"
            reason = advice if is_subclass else why_left[id(layer)] or "its forward is overridden"
        elif has_softmax(layer):
            reason = f"convert cannot change that of a {type(layer).__name__}"
        else:
            continue
        sentences.append(f"{name or 'the model'} keeps its softmax, as {reason}")
    return sentences


def what_was_left(steps: list[Step]) -> str | None:
    """Return a short message about the graph layers that stay as they were, or None if all are swapped."""
    if not steps:
        return (
            "convert found no PyG or DGL layer, and changed nothing. "
            "Attention that is written by hand can be fused with egt_dgl.edge_attention(..., score=...)."
        )
    groups = defaultdict(list)
    for name, layer, _, why_left in steps:
        if why_left:
            groups[type(layer).__name__, why_left].append(name or "the model")
    parts = [f"{_some(names)} ({kind}), as {why}" for (kind, why), names in groups.items()]
    count = sum(map(len, groups.values()))
    return f"convert left {count} of {len(steps)} graph layers: {'; '.join(parts)}." if parts else None


def full_report(steps: list[Step], tried: dict[str, nn.Module], kept: list[str], differences: dict[str, float]) -> str:
    """Return a line for each graph layer, with what is known of the sample and of the softmaxes that stay.

    Args:
        steps: The plan, after it was carried out.
        tried: The layers' copies, by name, that have been run on a sample.
        kept: The result of `softmaxes_kept`.
        differences: By how much the copy's outputs and gradients differed.
    """
    lines = [f"Swapped {sum(not step.why_left for step in steps)} of {len(steps)} graph layers."]
    for name, layer, _, why_left in steps:
        outcome = f"left, as {why_left}" if why_left else outcome_of(tried.get(name, layer), name in tried)
        lines.append(f"  {name or '(the model)'}: {type(layer).__name__}, {outcome}")
    if not steps:
        lines.append(f"{what_was_left(steps)}")
    lines += [f"{sentence}." for sentence in kept]
    if differences:
        measured = " and ".join(f"{name} differ by {size:.1e}" for name, size in differences.items())
        lines.append(f"On the sample, {measured} of their size.")
    return "\n".join(lines)


def outcome_of(layer: nn.Module, was_tried: bool) -> str:
    """Return what is known about a swapped layer's fast path."""
    if isinstance(layer, Fusing):
        obstacle, reasons = layer.egt_why_not_fuse(layer), refusals(layer)
        if not obstacle and reasons is None:
            return f"swapped; {_NOT_REACHED if was_tried else _NOT_YET}"
        if not obstacle and reasons:
            return f"swapped, but runs the original's code, as {' and '.join(reasons)}"
    else:
        obstacle = layer.egt_why_slow() if isinstance(layer, Replacement) else None
    return f"swapped, but runs the original's code while {obstacle}" if obstacle else "swapped"


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
