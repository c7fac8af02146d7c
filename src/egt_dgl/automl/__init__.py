"""The predictor does the work of `egt train` and `egt predict`, once the data is read.

Start at `trainer.train`, which takes these steps:

    split -> candidates -> selection (ensemble, calibration) -> predictor -> report -> refit
"""
