"""A reader for each file format. Each returns edges as they are listed; `registry` says which files it serves."""
