"""Plots of fits. Each returns its matplotlib figure, and draws into `ax` if it is given one."""

from hierlearn.plots.checks import predictive_check
from hierlearn.plots.conditions import means
from hierlearn.plots.criteria import comparison
from hierlearn.plots.learning import learning_curves
from hierlearn.plots.parameters import coefficients, prior_posterior
from hierlearn.plots.planning import design_analysis
from hierlearn.plots.pooling import shrinkage
from hierlearn.plots.priming import at_chance
from hierlearn.plots.recognition import roc, zroc

__all__ = [
    "at_chance",
    "coefficients",
    "comparison",
    "design_analysis",
    "learning_curves",
    "means",
    "predictive_check",
    "prior_posterior",
    "roc",
    "shrinkage",
    "zroc",
]
