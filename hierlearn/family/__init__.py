"""What a model file builds on: the family interface, responses, units and links.

`IDENTITY`, `LOG`, `LOGIT` and `PROBIT` are instances of `Link`. `Tensors` is the type of a
mapping from names to PyTensor tensors.
"""

from hierlearn.arrays import Tensors
from hierlearn.family.base import Family, Parameter
from hierlearn.family.censored import Censored
from hierlearn.family.classes import Classes
from hierlearn.family.continuous import Continuous
from hierlearn.family.functions import log_ndtr, log_ndtr_between
from hierlearn.family.links import IDENTITY, LOG, LOGIT, PROBIT, Link
from hierlearn.family.outcome import Outcome
from hierlearn.family.positive import Positive
from hierlearn.family.predictive_check import PredictiveCheck
from hierlearn.family.ratings import Ratings
from hierlearn.family.response import Response
from hierlearn.family.successes import Binary, Counts
from hierlearn.family.units import Rows, Series

__all__ = [
    "IDENTITY",
    "LOG",
    "LOGIT",
    "PROBIT",
    "Binary",
    "Censored",
    "Classes",
    "Continuous",
    "Counts",
    "Family",
    "Link",
    "Outcome",
    "Parameter",
    "Positive",
    "PredictiveCheck",
    "Ratings",
    "Response",
    "Rows",
    "Series",
    "Tensors",
    "log_ndtr",
    "log_ndtr_between",
]
