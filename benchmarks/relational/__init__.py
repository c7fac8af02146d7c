"""Benchmarks of `egt train --tables`: accuracy against an expert, sigmoid against softmax, and scaling."""
