"""A model on its training rows: the specification, priors, draws and PyMC graph."""
