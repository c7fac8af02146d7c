"""A reader for each file format. Readers return edges as listed; `edges.tidy` does the rest."""
