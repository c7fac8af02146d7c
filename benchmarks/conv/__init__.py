"""Time every layer of `torch_geometric.nn.conv` before and after `egt_dgl.convert`: conv.csv, conv.md."""
