"""`train`: the candidates, the selection among them, and the predictor that is saved."""
