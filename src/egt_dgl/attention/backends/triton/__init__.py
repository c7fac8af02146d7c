"""The `triton` backend: the family of `spec.py` on a GPU. Read the files in this order:

work.py      which edges a program takes, and how the pieces of a long row are merged
tiles.py     loading a tile of edges, and their scores, activations and dropout
kernels.py   the forward and the backward kernel
launch.py    tile sizes, and the launches
"""
