"""This benchmark asks whether the scores that `train` reports are those that its user then gets."""
