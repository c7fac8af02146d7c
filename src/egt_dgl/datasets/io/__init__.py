"""Read a user's files in four steps, which `datasets.sources.Source` calls in turn.

1. `parse` turns each file or DataFrame into a `Table` of cells, through the readers in `formats`.
2. `infer` completes the `Schema`: it finds the roles and types that neither the user nor a saved model has stated.
3. `encode` fits one encoder for each column. A saved model brings its own, so that nothing is fitted again.
4. `build` applies the encoders and joins the tables by their ids into a `Dataset`.

The functions in `cells` read a column as numbers, dates, vectors, molecules or splits, and serve every step.
"""
