"""Dense steps that run as one C++ kernel on the CPU, and as plain PyTorch elsewhere."""
