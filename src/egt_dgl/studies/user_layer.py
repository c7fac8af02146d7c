"""This module reads a user's layer, which a study file names as "file.py:Class", and passes settings to it."""

import inspect
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from egt_dgl.errors import InputError
from egt_dgl.nn.models.activation import HEADS
from egt_dgl.nn.models.architectures import OPTIONAL_SETTINGS, Architecture, own_architecture
from egt_dgl.records.runs import SettingValues
from egt_dgl.settings import DEFAULTS, BlockSettings, EGTSettings, StackSettings, Values
from egt_dgl.utils.user_code import Code, digest_of

_OF_THE_BLOCK = {"dropout", *BlockSettings.model_fields}
_COMMON = {*_OF_THE_BLOCK, "heads", "attention_dropout", "ffn_ratio"}


@dataclass(frozen=True)
class UserLayer:
    """A `UserLayer` holds the code of a user's layer, and the arguments with which it is built."""

    code: Code
    options: SettingValues
    block: bool
    passed: dict[str, str]  # for each parameter that a setting fills, that setting

    @classmethod
    def read(cls, table: Values, folder: Path, given: Collection[str]) -> "UserLayer":
        """Read the layer that a study's `[model.NAME]` table names.

        A parameter gets the setting of the same name, unless `options` fills it. Other layers use names such as
        `activation` and `eps` for other things, so EGT's settings replace a parameter's default only if the study has
        `given` them.
        """
        code, options, block = (
            Code.read(str(table["layer"]), folder),
            table.get("options", {}),
            table.get("block", True),
        )
        if not isinstance(options, dict) or not isinstance(block, bool):
            raise InputError(f"{code.name}: options must be a table, and block true or false")
        signature, passed = inspect.signature(code.load()), {}
        for parameter in list(signature.parameters.values())[1:]:
            setting = "heads" if parameter.name in HEADS else parameter.name
            is_asked_for = setting in given or parameter.default is parameter.empty
            if parameter.name not in options and (
                setting in _COMMON or (setting in EGTSettings.model_fields and is_asked_for)
            ):
                passed[parameter.name] = setting
        try:
            signature.bind("width", **options, **passed)
        except TypeError as error:
            raise InputError(f"{code.path}: {code.name}{signature} does not fit its options: {error}") from None
        return cls(code, options, block, passed)

    @property
    def digest(self) -> str:
        """The digest covers all that can change what the layer computes."""
        further = [x for x in (self.code.imported, self.passed) if x]
        return digest_of(self.code.source, self.code.name, self.options, self.block, *further)

    def unused(self, given: Values, virtual_node: bool) -> list[str]:
        """Return the names in `given` that reach neither the layer nor what is built around it."""
        used = {*self.passed.values(), *StackSettings.model_fields, *(_OF_THE_BLOCK if self.block else ())}
        optional = OPTIONAL_SETTINGS if virtual_node else {*OPTIONAL_SETTINGS, "dropout"}
        return [key for key, value in given.items() if key in optional - used and value != DEFAULTS[key]]

    def architecture(self) -> Architecture:
        """Return the architecture that stacks this layer."""

        def make(width: int, settings: Values) -> nn.Module:
            return self.code.load()(width, **self.options, **{name: settings[x] for name, x in self.passed.items()})

        return own_architecture(make, self.block, tuple(self.passed.values()))
