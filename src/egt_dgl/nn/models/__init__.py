"""Whole models: an embedding, an encoder and a head."""
