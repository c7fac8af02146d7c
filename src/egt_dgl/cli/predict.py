"""`egt predict`."""

from argparse import Namespace

from egt_dgl.cli.arguments import source_options
from egt_dgl.cli.train import describe
from egt_dgl.errors import InputError
from egt_dgl.files import write_csv
from egt_dgl.training.trained import load_model


def main(arguments: Namespace) -> None:
    model = load_model(arguments.model, device=arguments.device)
    source = model.source(**source_options(arguments))
    inputs = source.path, source.edges, source.nodes, source.features, source.graphs, arguments.pairs
    saved = [path for name in ("*.safetensors", "model.json", "split.csv") for path in arguments.model.glob(name)]
    taken = [path.resolve() for path in (*inputs, *saved) if path]
    for path in filter(None, (arguments.out, arguments.embeddings, arguments.attention)):
        if path.resolve() in taken or path.is_dir():
            raise InputError(
                f"{path} is {'a folder' if path.is_dir() else 'an input or another output'}; choose another file"
            )
        taken.append(path.resolve())
    data, pairs = source.load(), None
    describe(data)
    if model.metadata.scalings.ids is not None:
        print("  the model knows nodes by their ids, so each must mean the same node as in training")
    if arguments.pairs:
        pairs = source.read_pairs(arguments.pairs, data)
    tables, top = {}, arguments.top
    if arguments.embeddings:
        tables[arguments.out], tables[arguments.embeddings] = model.predict_with_embeddings(data, pairs, top=top)
    else:
        tables[arguments.out] = model.predict(data, pairs, top=top)
    if arguments.attention:
        tables[arguments.attention] = model.attention(data)
    for path, table in tables.items():
        write_csv(path, table, "%.7g")
        print(f"Wrote {len(table):,} rows to {path}")
