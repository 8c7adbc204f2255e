"""The dual-process model as one would write it in PyMC, to measure against."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt


def dual_process(data):
    """Centred people and non-centred items, with hierlearn's default priors."""
    subject, item = (pd.factorize(data[name])[0] for name in ("subject", "item"))
    people, words = data.subject.nunique(), data.item.nunique()
    studied, rating = data.studied.to_numpy() == 1, data.rating.to_numpy()
    lag = (data.lag - data.lag[studied].mean()).to_numpy() / data.lag[studied].std()

    def predictor(name, rows, slope):
        mean = pm.StudentT(f"{name}.Intercept", nu=4, sigma=1)
        sds = [pm.HalfStudentT(f"{name}.sd_{of}", nu=4, sigma=0.6) for of in ("subject", "item")]
        value = pm.Normal(f"{name}_people", mean, sds[0], shape=people)[subject[rows]]
        value += (sds[1] * pm.Normal(f"{name}_words", shape=words))[item[rows]]
        return value + pm.StudentT(f"{name}.lag", nu=4, sigma=0.42) * lag[rows] if slope else value

    with pm.Model() as model:
        gap = pm.StudentT("mean.gap", nu=4, mu=np.log(4 / 6), sigma=0.7, shape=4)
        spread = pm.HalfStudentT("sd.gap", nu=4, sigma=0.5, shape=4)
        widths = pt.exp(pm.Normal("gaps", gap, spread, shape=(people, 4)))
        a, b, c, d = (widths[:, k] for k in range(4))
        cuts = pt.stack([0 * a - 30, -a - b, -b, 0 * a, c, c + d, 0 * a + 30], axis=1).ravel()

        def mass(rows, strength):
            upper = 7 * subject[rows] + rating[rows]
            below = [pm.math.invprobit(cuts[place] - strength) for place in (upper, upper - 1)]
            return below[0] - below[1]

        recalled = pm.math.invprobit(predictor("recollection", studied, True))
        familiar = mass(studied, predictor("old", studied, True))
        old = recalled * (rating[studied] == 6) + (1 - recalled) * familiar
        new = mass(~studied, predictor("new", ~studied, False))
        pm.Potential("ratings", pt.log(old).sum() + pt.log(new).sum())
    return model
