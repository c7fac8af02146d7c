"""This package is what `egt train` and `egt predict` do once the data is read.

Start at `trainer.train`, which takes these steps:

    split -> candidates -> selection (ensemble, calibration) -> predictor -> report -> refit
"""
