"""A reader for each file format. Readers return edges as listed; `edges.coalesce` does the rest."""
