"""This package expands a study file into runs, executes them, and stores a record of each."""
