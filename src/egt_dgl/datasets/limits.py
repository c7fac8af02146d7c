"""The limits of size lie above what real data needs, and are checked before the memory is taken."""

from egt_dgl.errors import InputError

MAX_LINE = 2**24  # characters in a line, or in a cell
MAX_COLUMNS = 100_000
MAX_FEATURES = 1_000_000  # each category counts as one
MAX_ATOMS = 2_000
MAX_CLASSES = 10_000
_FEW_CLASSES, _MAX_SCORES = 1_000, 100_000_000
_MAX_EXPANSION, _UNPACKED_TEXT, _UNPACKED_ARRAYS = 100, 2**28, 2**31
_FEW_NODES, _MAX_NODES_PER_EDGE = 1_000_000, 100


def check_limit(where: object, count: int, limit: int, what: str) -> None:
    """Refuse a `count` of things that is above its `limit`."""
    if count > limit:
        raise InputError(f"{where}: has {count:,} {what}; the limit is {limit:,}")


def check_expansion(where: object, packed: int, unpacked: int, *, arrays: bool = False) -> None:
    """Refuse a file that unpacks to too many bytes. Arrays of mostly zeros pack far better than text."""
    limit = max(_MAX_EXPANSION * packed, _UNPACKED_ARRAYS if arrays else _UNPACKED_TEXT)
    if unpacked > limit:
        raise InputError(
            f"{where}: its {packed / 1e6:,.1f} MB unpack to more than {limit / 1e6:,.0f} MB, which is the limit; "
            "if it is sound, save it uncompressed"
        )


def check_classes(where: object, classes: int, rows: int) -> None:
    """Refuse too many classes, as training holds a score for each row and class."""
    check_limit(where, classes, MAX_CLASSES, "classes or targets")
    limit = max(_FEW_CLASSES, _MAX_SCORES // max(rows, 1))
    check_limit(where, classes, limit, f"classes or targets for {rows:,} rows")


def check_numbering(where: object, nodes: int, edges: int) -> None:
    """Refuse a stray large number among nodes known by position alone, as it would make billions."""
    if nodes > (limit := max(_FEW_NODES, _MAX_NODES_PER_EDGE * edges)):
        raise InputError(
            f"{where}: numbers its nodes up to {nodes - 1:,}, but with {edges:,} edges the limit is {limit:,} nodes. "
            "If the numbers are ids and not positions, give the edges as a table, to --edges or read_dataset"
        )
