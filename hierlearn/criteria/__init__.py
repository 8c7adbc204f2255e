"""WAIC, LOO and bridge sampling, on arrays and callables only."""
