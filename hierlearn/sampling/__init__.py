"""Runs nutpie on a model's form."""
