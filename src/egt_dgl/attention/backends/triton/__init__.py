"""The `triton` backend, which runs the family of `spec.py` on a GPU.

Read the files in this order:

work.py      which edges a program takes, and how the pieces of a long row are merged
tiles.py     loading a tile of edges, and their scores, activations and dropout
forward.py   the kernels for the sums, the weights, and a softmax's terms
backward.py  the kernel for the gradients
launch.py    tile sizes, and which kernels a call launches
launcher.py  launching one kernel with little Python
"""
