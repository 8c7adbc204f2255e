"""Criteria for fitted models, and `compare`."""
