"""Reading runs one way: bytes (`files`), tables (`registry`), a schema (`inference`), then a data set (`assembly`)."""
