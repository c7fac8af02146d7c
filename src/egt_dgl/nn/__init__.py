from egt_dgl.nn.egt import EGTLayer
