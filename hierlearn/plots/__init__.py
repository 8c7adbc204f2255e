"""Plots of fits. Each returns its matplotlib figure, and draws into `ax` if it is given one."""

from hierlearn.plots.checks import comparison, predictive_check
from hierlearn.plots.cognitive import at_chance, learning_curves, roc, zroc
from hierlearn.plots.parameters import coefficients, prior_posterior, shrinkage

__all__ = [
    "at_chance",
    "coefficients",
    "comparison",
    "learning_curves",
    "predictive_check",
    "prior_posterior",
    "roc",
    "shrinkage",
    "zroc",
]
