"""Two textbook problems beside their closed forms: a coin, and a normal mean with known SD."""

import numpy as np
import pandas as pd
from scipy import stats

import hierlearn as hl

flips = pd.DataFrame({"heads": [8], "flips": [12]})
analysts = {  # each one's prior on the probability of heads, and its exact posterior mean
    "no opinion": (hl.Prior("Beta", alpha=1, beta=1), stats.beta(9, 5).mean()),
    "leans to tails": (hl.Prior("Beta", alpha=2, beta=4), stats.beta(10, 8).mean()),
    "rules out over 0.5": (
        hl.Prior("Uniform", lower=0, upper=0.5),
        stats.beta(9, 5).expect(ub=0.5, conditional=True),
    ),
}
print(f"With no opinion, the marginal likelihood is 1/13 = {1 / 13:.4f}")
for name, (prior, exact) in analysts.items():
    coin = hl.HierarchicalBinomial("p(heads, flips) ~ 1", priors={"Intercept": prior.natural()})
    found = hl.means(coin.set_params(random_state=0).fit(flips))["mean"].item()
    evidence = np.exp(hl.log_marginal_likelihood(coin).value)
    print(f"{name}: P(heads) {found:.3f}, exactly {exact:.3f}; marginal likelihood {evidence:.4f}")

scores = pd.DataFrame({"iq": [112, 106, 104, 111, 121, 98]})
priors = {"Intercept": hl.Prior("Normal", mu=100, sigma=10), "sigma": 15}
found = hl.HierarchicalNormal("iq ~ 1", priors=priors, random_state=0).fit(scores).summary().iloc[0]
precision = 1 / 10**2 + len(scores) / 15**2
mean = (100 / 10**2 + scores.iq.sum() / 15**2) / precision
print(f"\nMean IQ: {found['mean']:.2f} ± {found['sd']:.2f}")
print(f"Conjugate: {mean:.2f} ± {precision**-0.5:.2f}")
