"""Lets `python -m egt_dgl` stand for the `egt` command."""

from egt_dgl.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
