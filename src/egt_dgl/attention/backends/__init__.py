"""The ways to compute the op. `choice.py` says which one runs."""
