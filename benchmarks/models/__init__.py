"""Time a training step of whole PyG and DGL models, before and after `egt_dgl.convert`: models.csv."""
