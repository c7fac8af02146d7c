"""This package builds tables, figures and verdicts from run records alone."""
