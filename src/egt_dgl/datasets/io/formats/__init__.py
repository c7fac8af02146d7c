"""Each module here reads one family of file formats, and `io.registry` lists them."""
