"""A graph's indices: how they are built from the caller's graph, and kept."""
