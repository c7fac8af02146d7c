"""Moved to `datasets.io.files`."""

from egt_dgl.datasets.io.files import reading

__all__ = ["reading"]
