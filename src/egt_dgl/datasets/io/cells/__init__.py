"""Read the cells of one column as numbers, dates, vectors, molecules or splits."""
