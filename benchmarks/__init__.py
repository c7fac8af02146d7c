"""Benchmarks, run from the checkout as `python -m benchmarks.NAME`. `docs/performance.md` gives their method."""
