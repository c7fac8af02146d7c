"""GIN's text format holds a graph count, and then for each graph a header line and a line for each node."""

from pathlib import Path

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.io.files import check_finite, reading, refuse_impostor
from egt_dgl.datasets.targets import class_labels
from egt_dgl.errors import InputError

_BYTES_PER_BYTE = 20  # of text, while it is being read


def read_gin(path: Path) -> Dataset:
    """Read a file in GIN's format as a graph task."""
    with reading(path, expansion=_BYTES_PER_BYTE):
        text = path.read_text(encoding="utf-8-sig")
    lines = ((number, line.split()) for number, line in enumerate(text.splitlines(), 1) if line.strip())
    labels, node_ptr, tags, src, dst = [], [0], [], [], []
    attributes: list[list[float]] = []
    number = 1
    try:
        number, words = next(lines)
        (count,) = _integers(words, 1, "the number of graphs")
        for _ in range(count):
            number, words = next(lines)
            size, label = _integers(words, 2, "a graph's node count and label")
            if size < 1:
                raise ValueError("a graph needs at least one node")
            for node in range(size):
                number, words = next(lines)
                tag, degree = _integers(words[:2], 2, "a node's tag and neighbour count")
                neighbours = _integers(words[2 : 2 + degree], degree, f"{degree} neighbours")
                if not all(0 <= other < size for other in neighbours):
                    raise ValueError(f"a neighbour is outside this graph's nodes, 0 to {size - 1}")
                attributes.append([float(word) for word in words[2 + degree :]])
                if len(attributes[-1]) != len(attributes[0]):
                    raise ValueError(f"{len(attributes[-1])} attributes, but the first node has {len(attributes[0])}")
                tags.append(tag)
                src += [node_ptr[-1] + other for other in neighbours]
                dst += [node_ptr[-1] + node] * degree
            labels.append(label)
            node_ptr.append(node_ptr[-1] + size)
        for number, _ in lines:  # noqa: B007
            raise ValueError(f"the first line announced only {count} graphs")
        if count < 1:
            raise ValueError("there are no graphs")
    except StopIteration:
        raise InputError(f"{path}: ends early, after {len(labels)} whole graphs") from None
    except ValueError as error:
        refuse_impostor(path)
        advice = "" if labels else ". A .txt file is read in GIN's format; a list of edges goes to --edges"
        raise InputError(f"{path}, line {number}: {error}{advice}") from None
    parts = [Features.one_hot("label", tags)]
    if attributes[0]:
        parts.append(Features.measured([f"attribute{i}" for i in range(len(attributes[0]))], np.array(attributes)))
        check_finite(path, parts[-1].values)
    edges = np.array([src, dst], np.int64)
    return Dataset.unlabelled(path.stem, edges, Features.join(parts), np.array(node_ptr)).with_labels(
        *class_labels(labels)
    )


def _integers(words: list[str], count: int, meaning: str) -> list[int]:
    if len(words) != count or not all(word.lstrip("+-").isdecimal() for word in words):
        raise ValueError(f"expected {meaning}, found {' '.join(words)[:40]!r}")
    return [int(word) for word in words]
