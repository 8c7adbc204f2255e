"""The check that a fit rebuilt from a file, of any format version, is the one that was saved."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from hierlearn.arrays import Array
from hierlearn.errors import StorageError
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.prediction.predictive import log_likelihood
from hierlearn.sampling.diagnostics import Attempt, Diagnostics
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.settings import Settings
from hierlearn.sampling.tempering import ModeWeights


def fingerprint(model: Model, draws: Draws) -> dict[str, Any]:
    """The first draw's log likelihood and summary rows, which a rebuilt model must reproduce."""
    named = draws[:1].named(model)
    numbers = [log_likelihood(model, draws[:1]), *(values[0] for values in named.values())]
    return {"names": list(named), "numbers": numbers}


def checked_posterior(
    model: Model, draws: Draws, statistics: dict[str, Array], description: dict[str, Any]
) -> Posterior:
    """The saved fit, if it still gives its fingerprint."""
    saved, found = description["fingerprint"], fingerprint(model, draws)
    # Later releases may derive more rows from the same draws.
    kept = [True, *(name in saved["names"] or name in model.names for name in found["names"])]
    names, numbers = (
        list(compress(found["names"], kept[1:])),
        list(compress(found["numbers"], kept)),
    )
    if saved["names"] != names or not np.allclose(saved["numbers"], numbers, 1e-6, 1e-12):
        raise StorageError("its draws do not reproduce its saved log likelihood, so it was altered")
    diagnostics = Diagnostics.of(model, draws, statistics["diverging"])
    attempts = tuple(Attempt(**fields) for fields in description.get("attempts", ()))
    if attempts:  # the fit may have had no need to look at the group effects
        worst = ("max_r_hat", "min_ess", "min_ess_tail")
        diagnostics = replace(diagnostics, **{name: getattr(attempts[-1], name) for name in worst})
    modes = ModeWeights(*description["modes"]) if description.get("modes") else None
    diagnostics = replace(diagnostics, modes=modes, attempts=attempts)
    return Posterior(model, draws, statistics, diagnostics, Settings(**description["settings"]))
