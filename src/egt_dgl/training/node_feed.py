from egt_dgl.tasks.node import NodeLoader  # noqa: F401
