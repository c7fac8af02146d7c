"""A file's bytes, with errors that name it."""

from egt_dgl.datasets.formats.checks import reading

__all__ = ["reading"]
