"""Convert a model's layers, with the code that the replacements for PyG's and DGL's layers share."""
