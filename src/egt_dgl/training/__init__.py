"""One training loop, a feed of batches for each task, metrics, and saved models."""
