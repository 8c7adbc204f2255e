"""design_analysis against the power of the JZS t-test."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import hierlearn as hl
from tests.helpers import SEED


def jzs_t(bayes_factor, n):
    """The |t| at which two groups of n have that Bayes factor (Rouder et al. 2009)."""
    df = 2 * n - 2

    def excess(t):
        def given(g):
            spread = 1 + n * g / 2
            ratio = stats.t.pdf(t / spread**0.5, df) / spread**0.5 / stats.t.pdf(t, df)
            return ratio * stats.invgamma.pdf(g, 0.5, scale=0.25)

        return np.log(integrate.quad(given, 0, np.inf)[0] / bayes_factor)

    return optimize.brentq(excess, 0, 10)


@pytest.mark.parametrize("count", [50, pytest.param(1000, marks=pytest.mark.slow)])
def test_two_groups_have_the_power_of_the_jzs_t_test(count):
    n, df, model = 40, 78, hl.HierarchicalNormal("y ~ group")
    truth = {"Intercept": 100, "group[b]": 9, "sigma": 15}
    designs = {n: pd.DataFrame({"group": ["a", "b"] * n})}
    table = hl.design_analysis(model, designs, truth, "group", count, 3, SEED, n_jobs=1)
    high, low, t = jzs_t(3, n), jzs_t(1 / 3, n), stats.nct(df, 0.6 * np.sqrt(n / 2))
    expected = {
        "power": t.sf(high) + t.cdf(-high),
        "misleading": 2 * stats.t.sf(high, df),
        "null_power": 1 - 2 * stats.t.sf(low, df),
    }
    print(table, expected)
    for name, share in expected.items():
        assert table[name][n] == pytest.approx(share, abs=3.5 * table[f"{name}_se"][n])
    assert table.width[n] == pytest.approx(2 * 1.99 * 15 * np.sqrt(2 / n), rel=0.08)
    assert len(hl.plots.design_analysis(table).axes[0].lines) == 3


def test_the_null_of_a_main_effect_keeps_its_interaction():
    design = pd.MultiIndex.from_product([list("ab"), list("pq"), range(40)]).to_frame(
        name=list("uvw")
    )
    truth = {"Intercept": 0, "u[b]": 0, "v[q]": 0, "u[b]:v[q]": 4, "sigma": 1}
    model = hl.HierarchicalNormal("y ~ u*v")
    table = hl.design_analysis(model, {"one": design}, truth, "u", 6, random_state=SEED, n_jobs=1)
    assert table.power.one == 1 and table.misleading.one < 0.4
    with pytest.raises(hl.ComparisonError, match="no effect"):
        hl.design_analysis(model, {"one": design}, truth | {"u[b]": -2}, "u")
