"""individual_differences, reliability and each group's total effect."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hierlearn as hl
from tests import shared
from tests.helpers import SEED, binomial, draws, hasty, normal

SLOPED = "y ~ cond + (cond|person)"
TRUTHS = {
    "null": lambda rng, n: np.zeros(n),
    "common": lambda rng, n: np.full(n, 0.4),
    "everyone": lambda rng, n: rng.gamma(8, 0.075, n),
    "unconstrained": lambda rng, n: rng.normal(0.2, 0.4, n),
}


def study(effects, trials, rng):
    person, cond, _ = np.indices((len(effects), 2, trials)).reshape(3, -1)
    y = rng.normal(5, 1, len(effects))[person] + cond * effects[person] + rng.normal(size=len(cond))
    return pd.DataFrame({"person": person, "cond": np.array(["a", "b"])[cond], "y": y})


def test_brute_force_integration():
    """Each account's likelihood, averaged over draws from its own prior."""
    rng, count = np.random.default_rng(SEED), 1_000_000
    person, x, _ = np.indices((4, 2, 6)).reshape(3, -1)
    x = 2.0 * x - 1
    y = x * np.array([0.1, 0.3, 0.5, 0.9])[person] + rng.normal(size=len(x))
    priors = {"Intercept": 0, "sigma": 1, "x": hl.Prior("Normal", mu=0, sigma=0.6)}
    priors["sd(x|person)"] = hl.Prior("HalfNormal", sigma=0.5)
    data = pd.DataFrame({"person": person, "x": x, "y": y})
    model = normal("y ~ x + (0 + x|person)", data, priors=priors)
    common = rng.normal(0, 0.6, (count, 1))
    free = common + np.abs(rng.normal(0, 0.5, (count, 1))) * rng.normal(size=(count, 4))

    def log_ml(effects):
        effects = np.broadcast_to(effects, (len(effects), 4))
        logs = effects @ np.bincount(person, x * y) - (effects**2).sum(axis=1) * 12 / 2
        return special.logsumexp(logs) - np.log(len(logs)) + stats.norm.logpdf(y).sum()

    for direction, sign in (("positive", 1), ("negative", -1)):
        confined = free[(sign * free).min(axis=1) > 0]
        expected = list(map(log_ml, (np.zeros((1, 1)), common, confined, free)))
        table = hl.individual_differences(model, "x", "person", direction=direction)
        print(direction, table.log_ml - expected)
        if table.bound.everyone:
            assert table.log_ml.everyone > expected[2] - 1
        else:
            tolerance = 0.1 if sign > 0 else 4 * table.log_ml_se.everyone + 0.05
            np.testing.assert_allclose(table.log_ml, expected, atol=tolerance)


@pytest.mark.parametrize("studies", [1, pytest.param(10, marks=pytest.mark.slow)])
@pytest.mark.parametrize("truth", TRUTHS)
def test_the_truth_is_found(truth, studies):
    found = []
    for number in range(studies):
        rng = np.random.default_rng([SEED, number])
        data = study(TRUTHS[truth](rng, 50), 200, rng)
        found.append(hl.individual_differences(normal(SLOPED, data), "cond", "person"))
    wins = sum(table.log_bf[truth] == 0 for table in found)
    print(truth, wins, "of", studies)
    assert all(np.isfinite(table.log_bf).all() and table.reliable.all() for table in found)
    assert wins >= 9 if studies == 10 else found[0].log_bf[truth] > -np.log(10)


def test_the_answer_does_not_depend_on_how_the_slope_is_written():
    rng = np.random.default_rng(SEED)
    data = study(rng.normal(0.6, 0.25, 20), 30, rng)
    data = data.assign(later=1 * (data.cond == "b"), back=data.cond.map({"a": "z", "b": "y"}))
    first = hl.individual_differences(normal(SLOPED, data), "cond[b]", "person")
    for right, term, direction in [
        ("cond + (1|person)", "cond", None),
        ("0 + cond + (0 + cond|person)", "cond", None),
        ("later + (1|person/later)", "later", None),
        ("back + (back|person)", "back", "negative"),
    ]:
        model = normal(f"y ~ {right}", data)
        table = hl.individual_differences(model, term, "person", direction=direction)
        np.testing.assert_allclose(table.log_ml, first.log_ml, atol=0.3)
    with pytest.warns(hl.ReliabilityWarning, match="direction='negative'"):
        assert not hl.individual_differences(model, "back", "person").reliable.any()


def test_groups_with_opposite_effects_are_not_everyone():
    rng = np.random.default_rng(SEED)
    data = study(np.repeat([1.5, -0.5], 10), 60, rng).assign(old=lambda t: t.person >= 10)
    model = normal("y ~ cond*old + (cond|person)", data)
    table = hl.individual_differences(model, "cond", "person")
    assert table.bound.everyone == "upper" and table.probability.unconstrained > 0.95
    totals = model.group_effects(total=True).query("term == 'cond[b]'")
    expected = draws(model, "cond[b]|person") + draws(model, "cond[b]")[:, None]
    expected[:, 10:] += draws(model, "cond[b]:old[True]")[:, None]
    np.testing.assert_allclose(totals["mean"], expected.mean(axis=0))


@pytest.mark.parametrize(
    ("right", "term", "message"),
    [
        ("three + (1|person)", "three", "no one sign"),
        ("half + (1|person)", "half", "does not vary within 'person'"),
        ("cond + (1|person)", "condition", "term must be one of"),
    ],
)
def test_refusals(right, term, message):
    data = study(np.ones(6), 3, np.random.default_rng(SEED))
    data = data.assign(three=np.resize(list("xyz"), len(data)), half=data.person % 2)
    with pytest.raises(hl.HierlearnError, match=message):
        hl.individual_differences(normal(f"y ~ {right}", data), term, "person")


def test_means_without_repeated_trials_are_refused():
    model = normal("y ~ cond + (1|person)", study(np.ones(12), 1, np.random.default_rng(SEED)))
    with pytest.raises(hl.ComparisonError, match="repeated trials"):
        hl.individual_differences(model, "cond", "person")


def test_everyone_stroops():
    data = shared.data("stroop").query("correct and 200 < rt_ms < 2000 and congruency != 'neutral'")
    model = normal("rt_ms ~ congruency + (congruency|subject)", data, as_written=True)
    print(table := hl.individual_differences(model, "congruency", "subject"))
    # Haaf and Rouder's priors give 1.85.
    assert 1 < table.log_bf.everyone - table.log_bf.unconstrained < 2.5 and table.reliable.all()


def test_reliability_of_a_difference_of_means():
    rng = np.random.default_rng(SEED)
    model = normal(SLOPED, study(rng.normal(0.5, 0.3, 60), 25, rng))
    true, noise = (draws(model, name) ** 2 for name in ("sd(cond[b]|person)", "sigma"))
    expected = true / (true + 2 * noise / 25)
    for term in ("cond", "cond[b]"):
        found = hl.reliability(model, term, "person")
        assert found["mean"] == pytest.approx(expected.mean(), abs=0.015)
        assert found["upper"] == pytest.approx(np.quantile(expected, 0.975), abs=0.03)
    with pytest.raises(hl.HierlearnError, match="varies by person"):
        hl.reliability(model, "x", "person")


@pytest.mark.parametrize("is_binary", [False, True])
def test_reliability_is_the_correlation_with_a_retest(is_binary):
    """Each person meets items of their own, which a retest would replace."""
    rng = np.random.default_rng(SEED)
    person, item, _ = np.indices((400, 4, 10)).reshape(3, -1)
    ability, tests = rng.normal(0, 0.6, 400), []
    for _ in range(2):
        mean = ability[person] + rng.normal(0, 0.7, (400, 4))[person, item]
        y = 1 * (rng.logistic(mean) > 0) if is_binary else rng.normal(mean)
        tests.append(pd.DataFrame({"person": person, "item": item, "y": y}))
    model = (binomial if is_binary else normal)("y ~ 1 + (1|person/item)", tests[0])
    retest = np.corrcoef([each.groupby("person").y.mean() for each in tests])[0, 1]
    assert hl.reliability(model, "Intercept", "person")["mean"] == pytest.approx(retest, abs=0.11)


@pytest.mark.parametrize("right", ["cond + (1|site/person)", "cond*last + (cond|person)"])
def test_an_effect_that_is_reversed_in_one_site_is_not_common(right):
    data = study(np.repeat([0.6, 0.5, 0.7, 0.6, -1.2], 4), 60, np.random.default_rng(SEED))
    data = data.assign(site=data.person // 4, last=data.person >= 16)
    group = "person:site" if "site" in right else "person"
    table = hl.individual_differences(
        normal(f"y ~ {right}", data), "cond", group, direction="positive"
    )
    assert table.probability.unconstrained > 0.95 and table.reliable.all()


def test_skewed_effects_are_not_confidently_called_reversed():
    rng = np.random.default_rng(SEED)
    data = study(0.1 + np.exp(stats.norm.ppf(np.linspace(0.02, 0.98, 40)) - 1.2), 50, rng)
    with warnings.catch_warnings(action="always", record=True) as caught:
        table = hl.individual_differences(normal(SLOPED, data), "cond", "person")
    assert table.log_bf.everyone > -np.log(3) or not table.reliable.any()
    said = " ".join(str(each.message) for each in caught)
    assert table.reliable.all() or "have a reversed effect, but a joint test" in said


@pytest.mark.parametrize(
    ("right", "group", "columns"),
    [
        ("cond + (0 + cond|person)", "person", [[1, 0], [0, 1]]),
        ("0 + cond + (cond|person)", "person", [[1, 0], [-1, 1]]),
        ("cond + (signed|person)", "person", [[0.5, 0.5], [-1, 1]]),
        ("cond*old + (cond|person)", "person", [[1, 0], [-1, 1]]),
        ("cond + (cond|site/person)", "person:site", [[1, 0], [-1, 1]]),
    ],
)
def test_totals_give_each_persons_predictions(right, group, columns):
    data = study(np.repeat([1.0, -1.0], 6), 4, np.random.default_rng(SEED))
    data = data.assign(old=data.person >= 6, site=data.person // 3, signed=(data.cond == "b") - 0.5)
    model = hasty(hl.HierarchicalNormal(f"y ~ {right}"), data.query("person < 11 or cond == 'a'"))
    cells = model.predict(data.drop_duplicates(["person", "cond"])).reshape(12, 2)
    totals = model.group_effects(total=True).query("group == @group")["mean"]
    np.testing.assert_allclose(totals, (np.array(columns) @ cells.T).ravel())
