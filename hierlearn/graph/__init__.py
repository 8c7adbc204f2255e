"""Linear predictors, their priors, the PyMC model and its fast forms."""
