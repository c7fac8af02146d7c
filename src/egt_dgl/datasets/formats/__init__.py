"""Moved to `datasets.io`."""
