"""Criteria for fitted models, and tables that compare them."""
