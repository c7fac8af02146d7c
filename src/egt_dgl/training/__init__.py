"""The training loop, its CUDA graphs, and the choice of a device."""
