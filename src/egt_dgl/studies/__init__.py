"""Study file → runs → executor → run records."""
