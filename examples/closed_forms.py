"""Two textbook problems beside their closed forms: a coin, and a normal mean with known SD."""

import numpy as np
import pandas as pd
from scipy import stats

import hierlearn as hl

# Logistic(0, 1) on the logit is the uniform prior on the probability.
flips = pd.DataFrame({"heads": [8], "flips": [12]})
uniform = {"Intercept": hl.Prior("Logistic", mu=0, s=1)}
coin = hl.HierarchicalBinomial("p(heads, flips) ~ 1", priors=uniform, random_state=0).fit(flips)
found, exact = hl.means(coin).iloc[0], stats.beta(9, 5)
print(f"P(heads): {found['mean']:.3f} ± {found['sd']:.3f}")
print(f"Beta(9, 5): {exact.mean():.3f} ± {exact.std():.3f}")
evidence = np.exp(hl.log_marginal_likelihood(coin).value)
print(f"Marginal likelihood: {evidence:.4f}; 1/13 = {1 / 13:.4f}")

scores = pd.DataFrame({"iq": [112, 106, 104, 111, 121, 98]})
priors = {"Intercept": hl.Prior("Normal", mu=100, sigma=10), "sigma": 15}
found = hl.HierarchicalNormal("iq ~ 1", priors=priors, random_state=0).fit(scores).summary().iloc[0]
precision = 1 / 10**2 + len(scores) / 15**2
mean = (100 / 10**2 + scores.iq.sum() / 15**2) / precision
print(f"\nMean IQ: {found['mean']:.2f} ± {found['sd']:.2f}")
print(f"Conjugate: {mean:.2f} ± {precision**-0.5:.2f}")
