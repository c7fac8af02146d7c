"""Write the attention of well-known models with `edge_attention`, each beside its plain form.

Each function takes a `[2, edges]` tensor and features that are already projected: `[nodes, heads, width]` for nodes,
and `[edges, heads, width]` for edges. `tests/codegen/test_examples.py` holds the two forms to the same results.
"""
