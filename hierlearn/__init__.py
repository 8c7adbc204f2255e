"""Bayesian hierarchical models as scikit-learn estimators."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from hierlearn.analysis.checking import check
from hierlearn.analysis.export import to_idata
from hierlearn.analysis.means import contrasts, means, slopes
from hierlearn.analysis.probability import probability
from hierlearn.analysis.reliability import reliability
from hierlearn.analysis.scoring import log_score
from hierlearn.analysis.simulation import simulate
from hierlearn.checks.findings import ModelWarning
from hierlearn.comparison.single import dic, log_marginal_likelihood, loo, waic
from hierlearn.comparison.table import compare
from hierlearn.errors import (
    ComparisonError,
    DataError,
    FormulaError,
    HierlearnError,
    PriorError,
    SamplingError,
    StorageError,
)
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.evidence.results import ReliabilityWarning
from hierlearn.hypotheses.individuals import individual_differences
from hierlearn.hypotheses.planning import design_analysis
from hierlearn.hypotheses.terms import term_tests
from hierlearn.loading import load
from hierlearn.models.binomial import HierarchicalBinomial
from hierlearn.models.count import HierarchicalCount
from hierlearn.models.learning import EstesLearning
from hierlearn.models.mass_at_chance import MassAtChance
from hierlearn.models.normal import HierarchicalNormal
from hierlearn.models.ordinal import HierarchicalOrdinal
from hierlearn.models.recognition import DualProcessRecognition
from hierlearn.models.response_time import HierarchicalResponseTime
from hierlearn.models.student import HierarchicalStudentT
from hierlearn.priors import Prior

if TYPE_CHECKING:
    from hierlearn import datasets, plots

__version__ = version("hierlearn")
__all__ = [
    "ComparisonError",
    "DataError",
    "DualProcessRecognition",
    "EstesLearning",
    "FormulaError",
    "HierarchicalBinomial",
    "HierarchicalCount",
    "HierarchicalEstimator",
    "HierarchicalNormal",
    "HierarchicalOrdinal",
    "HierarchicalResponseTime",
    "HierarchicalStudentT",
    "HierlearnError",
    "MassAtChance",
    "ModelWarning",
    "Prior",
    "PriorError",
    "ReliabilityWarning",
    "SamplingError",
    "StorageError",
    "check",
    "compare",
    "contrasts",
    "datasets",
    "design_analysis",
    "dic",
    "individual_differences",
    "load",
    "log_marginal_likelihood",
    "log_score",
    "loo",
    "means",
    "plots",
    "probability",
    "reliability",
    "simulate",
    "slopes",
    "term_tests",
    "to_idata",
    "waic",
]


def __getattr__(name: str) -> Any:
    # Most scripts need neither, and matplotlib is slow to import.
    if name in ("datasets", "plots"):
        return import_module(f"hierlearn.{name}")
    raise AttributeError(f"module 'hierlearn' has no attribute {name!r}")
