"""These functions let layers open that an earlier release pickled whole, as `torch.save(model)` does."""

import sys
from typing import Any


def keep_module_name(home: str) -> None:
    """Let pickle find `Weighting`, now in the module `home`, under the name that it was stored with."""
    sys.modules["egt_dgl.replacement"] = sys.modules[home]


def with_defaults(state: dict[str, Any], **defaults: object) -> dict[str, Any]:
    """Return a module's state with the attributes that it was stored without."""
    return {name: x for name, x in defaults.items() if name not in state["_modules"]} | state


def pop_activation(state: dict[str, Any], replacement: type) -> object | None:
    """Remove and return the activation that the first PyG layers held as an attribute, if the state has one."""
    is_old = "activation" in state and state["inspector"]._cls is replacement
    return state.pop("activation") if is_old else None
