"""The study files and the figures that the paper reports, shipped as `egt_dgl.experiments`."""
