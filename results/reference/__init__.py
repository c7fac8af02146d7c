"""The reference results; their summaries ship as `egt_dgl.reference`."""
