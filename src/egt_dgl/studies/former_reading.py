"""This is the former place of `compat.reading_studies`, until its last user has moved."""

from egt_dgl.compat.reading_studies import with_stored_reading  # noqa: F401
