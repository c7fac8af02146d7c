"""The one training loop, the trials behind `train`, and saved models."""
