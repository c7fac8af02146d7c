"""This package holds `convert`, and what the replacements for the layers of PyG and DGL share."""
