"""These modules read the cells of one column as numbers, dates, vectors, molecules or splits."""
