"""`egt evaluate` scores a saved model on new labels or new links."""

from argparse import Namespace

from tabulate import tabulate

from egt_dgl.automl.report.summary import text
from egt_dgl.cli.predict import open_model, read_pairs
from egt_dgl.errors import warn
from egt_dgl.metrics import METRICS
from egt_dgl.tasks.new_nodes import with_new_nodes


def main(arguments: Namespace) -> None:
    """Print a saved model's scores on new labels or links, beside those that its training reported."""
    model, source, data = open_model(arguments)
    pairs = None
    if arguments.pairs:
        data = with_new_nodes(data, *read_pairs(arguments.pairs, model, source, data)[1][:2])  # as in its test split
        listed = read_pairs(arguments.pairs, model, source, data)[0]
        pairs = listed[:, (listed >= 0).all(0)]
        if absent := listed.shape[1] - pairs.shape[1]:
            warn(f"{arguments.pairs}: {absent:,} pairs have a blank end or an unknown relation, and are not scored")
    table = model.evaluate(data, pairs, ids=arguments.ids or None, remembered_labels=arguments.remembered_labels)
    rows = []
    for name, row in table.iterrows():
        score, low, high, reported = (text(x if x == x else None, str(name)) for x in row.iloc[:4])
        rows.append([METRICS[str(name)].unit, score, f"{low} to {high}", reported])
    print(f"Scored on {table['items'].iloc[0]:,} {'links' if arguments.pairs else 'labelled items'}:")
    print(tabulate(rows, ["", "score", "95% interval", "reported in training"], "plain", disable_numparse=True))
