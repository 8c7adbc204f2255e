from hierlearn.comparison.single import dic, log_marginal_likelihood, loo, waic
from hierlearn.comparison.table import compare
from hierlearn.comparison.terms import term_tests
from hierlearn.models.binomial import HierarchicalBinomial
from hierlearn.models.learning import EstesLearning
from hierlearn.models.mass_at_chance import MassAtChance
from hierlearn.models.normal import HierarchicalNormal
from hierlearn.models.recognition import DualProcessRecognition
from hierlearn.priors import Prior
from hierlearn.scoring import log_score
