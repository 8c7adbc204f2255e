"""Notices variation that a model lacks, and completes the model with it."""
