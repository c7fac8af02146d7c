# type: ignore
"""The flat spellings of a data set's fields, until their last users have moved."""

from dataclasses import replace

import numpy as np

from egt_dgl.datasets.features import Features
from egt_dgl.datasets.graph import Collection, Graph
from egt_dgl.datasets.targets import Links, Targets

_OF_GRAPHS = {"node_ptr": "node_ptr", "graph_ids": "ids", "graph_features": "features"}
_OF_GRAPHS |= {"smiles": "smiles", "scaffolds": "scaffolds"}
_OF_TARGETS = {x: x for x in ("labels", "objective", "metric", "evaluator", "plain_split")} | {"label_names": "names"}


def install(cls, file_rows):
    new_init, new_with_targets = cls.__init__, cls.with_targets

    def init(self, name, task, *args, **kw):
        if (args and not isinstance(args[0], Graph)) or (not args and "graph" not in kw):
            kw |= dict(zip(("edges", "features", "labels", "label_names", "objective", "metric"), args, strict=False))
            args = ()
            kw |= {"graph": Graph.plain(kw.pop("edges"), kw.pop("features")), "targets": Targets(kw.pop("labels"))}
        kw |= dict(zip(cls.__match_args__[2:], args, strict=False))
        own = {key: kw.pop(key) for key in cls.__match_args__[2:] if key in kw}
        if kw:
            graph, targets = own["graph"], own["targets"]
            if kw.keys() & {"edges", "edge_features"}:
                graph = graph.with_edges(kw.pop("edges", graph.edges), kw.pop("edge_features", graph.edge_features))
            if kw.keys() & {"node_ids", "num_sources"}:
                ids = kw.pop("node_ids", graph.node_ids)
                features = kw.pop("features", graph.features)
                count = kw.pop("num_sources", len(graph.node_types[0]) if len(graph.node_types) > 1 else None)
                if count is None:
                    graph = Graph.plain(graph.edges, features, graph.edge_features, ids, graph.collection)
                else:
                    features = features if features.values.shape[0] else Features.constant(len(ids))
                    graph = Graph.bipartite(graph.edges, features, count, graph.edge_features, ids)
            if "features" in kw:
                graph = graph.with_features(kw.pop("features"))
            changes = {new: kw.pop(old) for old, new in _OF_GRAPHS.items() if old in kw}
            if graph.collection or any(x is not None for x in changes.values()):
                graph = replace(graph, collection=replace(graph.collection or Collection(np.zeros(1, int)), **changes))
            targets = replace(targets, **{new: kw.pop(old) for old, new in _OF_TARGETS.items() if old in kw})
            if kw.keys() & {"split", "further_splits"}:
                first = kw.pop("split", targets.splits[0] if targets.splits else None)
                rest = kw.pop("further_splits", targets.splits[1:])
                targets = replace(targets, splits=() if first is None else (first, *rest))
            changes = {new: kw.pop(x) for x, new in (("given_links", "given"), ("non_links",) * 2) if x in kw}
            if task == "link" or targets.links or any(x is not None for x in changes.values()):
                targets = replace(targets, links=replace(targets.links or Links(), **changes))
            rows = {key: kw.pop(key) for key in ("listed", "skipped", "skip_reasons") if key in kw}
            own |= {"graph": graph, "targets": targets}
            own["file_rows"] = replace(own.get("file_rows", file_rows()), **rows)
        new_init(self, name, task, **own, **kw)

    cls.__init__ = init
    cls.with_targets = lambda self, *args, **kw: self.with_labels(*args) if args else new_with_targets(self, **kw)
    getters = {
        **{
            old: lambda d, new=new: getattr(d.graph.collection, new, None)
            for old, new in _OF_GRAPHS.items()
            if old != "smiles"
        },
        **{key: lambda d, key=key: getattr(d.targets, key) for key in ("evaluator", "plain_split")},
        **{key: lambda d, key=key: getattr(d.file_rows, key) for key in ("listed", "skipped", "skip_reasons")},
        "split": lambda d: d.splits[0] if d.splits else None,
        "further_splits": lambda d: d.splits[1:],
        "given_links": lambda d: d.links and d.links.given,
        "non_links": lambda d: d.links and d.links.non_links,
        "num_sources": lambda d: len(d.sources) if d.is_bipartite else None,
        "sides": lambda d: d.graph.type_of_node,
    }
    for key, getter in getters.items():
        setattr(cls, key, property(getter))
