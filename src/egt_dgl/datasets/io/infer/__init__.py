"""The second step of reading finds the roles and types that the schema does not state yet."""
