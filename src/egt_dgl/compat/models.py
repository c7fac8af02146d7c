"""Models and snapshots of earlier releases are upgraded here, as they are opened."""

from typing import Any

from egt_dgl.compat.reading import upgrade_reading

Json = dict[str, Any]

_ANY_LABEL = {"min_label_coverage": 1e-300}


def upgrade_model(content: Json) -> Json:
    """Bring the content of a model.json to format 3."""
    if content["format"] in (1, 2):
        content = {**content, "reading": upgrade_reading(content)}
    if content["format"] == 1:  # It named no device.
        content = {**content, "format": 2, "device": None}
    if content["format"] == 2:  # It had a blend, and perhaps another for a graph in which no label is known.
        ensembles, blind = [_as_ensemble(content.get("blend", {}))], content.get("blend_without_labels")
        if blind:
            ensembles = [ensembles[0] | _ANY_LABEL, _as_ensemble(blind) | {"hides_labels": True}]
        tried = [row | {"model": "ensemble"} if row["model"] == "blend" else row for row in content.get("tried", [])]
        content = {**content, "format": 3, "ensembles": ensembles, "label_hops": 20, "tried": tried}
        content["rdkit_counts"] = True
    return content


def _as_ensemble(blend: Json) -> Json:
    members = [{**member, "hyperparameter": member.get("option", 0)} for member in blend.get("members", [{}])]
    return {**blend, "members": members, "logit_adjustment": blend.get("tilt", [])}


def upgrade_snapshot(about: Json) -> Json:
    """Bring what a snapshot says of itself to format 2, which added a checksum."""
    return {"checksum": None, **about, "format": 2} if about["format"] == 1 else about
