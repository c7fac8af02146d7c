"""This folder holds the study files and the paper's figures, and ships as `egt_dgl.experiments`."""
