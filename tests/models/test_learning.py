"""EstesLearning against enumeration, its formulas and simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hierlearn as hl
from tests import shared
from tests.helpers import SEED, draws, hasty

CURVES = ("all_at_once", "exponential", "power")
FLAT = dict.fromkeys(["start", "end", "rate"], "~ 1")
WHOLE = hl.datasets.make_learning(4, 1, 7, rate=0.3, sigma=0.5, random_state=SEED).assign(
    trial=lambda t: t.trial + 4
)
RAGGED = WHOLE.drop([2, 3, 7, 12, 13, 20, 22, 23, 24, 25, 26, 27]).assign(
    ok=lambda t: 1 * (t.rt < 1300)
)


def learning(formula="log(rt) ~ 1", data=RAGGED, **options):
    return hasty(hl.EstesLearning(formula, **{"series": "subject"} | FLAT | options), data)


def paths(model, rows, horizon):
    """The joint density of a series and of each count of unlearned trials, by enumeration."""
    t = np.arange(1, horizon + 1)[:, None]
    rate = special.expit(
        draws(model, "rate.Intercept") + np.log(t) * draws(model, "rate.log(trial)")
    )
    joint = []
    for unlearned in range(1, horizon + 1):
        density = (1 - rate[: unlearned - 1]).prod(axis=0) * (
            rate[unlearned - 1] if unlearned < horizon else 1
        )
        for row in rows.itertuples():
            level = draws(
                model, "start.Intercept" if row.trial - 4 <= unlearned else "end.Intercept"
            )
            if model.formula.startswith("ok"):
                density = density * stats.bernoulli.pmf(row.ok, special.expit(level))
            else:
                density = density * stats.lognorm.pdf(
                    row.rt, draws(model, "sigma"), scale=np.exp(level)
                )
        joint.append(density)
    return np.array(joint)


@pytest.mark.parametrize("formula", ["log(rt) ~ 1", "ok ~ 1"])
def test_all_at_once_equals_enumeration_with_gaps_and_a_changing_rate(formula):
    model = learning(formula, RAGGED.sample(frac=1, random_state=SEED), rate="~ log(trial)")
    densities, transitions = pd.Series(model.log_density(RAGGED), RAGGED.index), model.transitions()
    for subject, rows in RAGGED.groupby("subject"):
        running = [
            np.log(paths(model, rows[: n + 1], 7).sum(axis=0).mean()) for n in range(len(rows))
        ]
        np.testing.assert_allclose(densities[rows.index].cumsum(), running, atol=1e-10)
        joint = paths(model, rows, rows.trial.max() - 4)
        own = transitions[transitions.subject == subject]
        np.testing.assert_allclose(
            own.probability, (joint / joint.sum(axis=0)).mean(axis=1), atol=1e-10
        )
        assert list(own.trial) == [*range(6, rows.trial.max() + 1), np.inf]


def test_a_later_trial_is_scored_given_the_training_trials():
    model = learning(rate="~ log(trial)")
    past, later = RAGGED[RAGGED.subject == 2], WHOLE.loc[[13]]
    with_it, without = (
        paths(model, rows, 7).sum(axis=0) for rows in (pd.concat([past, later]), past)
    )
    assert model.log_density(later)[0] == pytest.approx(np.log((with_it / without).mean()))


def test_prediction_uses_a_known_series_transition_and_integrates_a_new_ones():
    data = hl.datasets.make_learning(12, 1, 7, rate=0.3, random_state=SEED).assign(
        trial=lambda t: t.trial + 4
    )
    model = hl.EstesLearning(
        "log(rt) ~ 1", series="subject", random_state=SEED, **FLAT | {"rate": "~ log(trial)"}
    ).fit(data)
    levels = [
        np.exp(draws(model, f"{name}.Intercept") + np.median(draws(model, "sigma")) ** 2 / 2)
        for name in ("start", "end")
    ]
    for subject in (1, 99):
        joint = paths(model, data[data.subject == subject], 9)
        still = (joint / joint.sum(axis=0))[::-1].cumsum(axis=0)[::-1]
        found = model.predict(pd.DataFrame({"subject": subject, "trial": np.arange(5, 14)}))
        np.testing.assert_allclose(
            found, (levels[0] * still + levels[1] * (1 - still)).mean(axis=1), rtol=0.012
        )


@pytest.mark.parametrize("curve", ["exponential", "power"])
@pytest.mark.parametrize("response", ["rt", "ok"])
def test_gradual_curves_follow_their_formulas(curve, response):
    model = learning(f"{response} ~ 1", curve=curve)
    start, end, rate = (draws(model, f"{name}.Intercept") for name in ("start", "end", "rate"))
    t, stay = RAGGED[["trial"]].to_numpy() - 4, special.expit(-rate)
    share = stay ** (t - 1) if curve == "exponential" else t ** np.log2(stay)
    if response == "ok":
        start, end = special.expit([start, end])
    found = model.predict(RAGGED) if response == "rt" else model.predict_proba(RAGGED)[:, 1]
    np.testing.assert_allclose(found, (end + (start - end) * share).mean(axis=1))


def test_row_order_is_irrelevant_and_series_default_to_the_groups():
    data = hl.datasets.make_learning(4, 3, 12, random_state=SEED).assign(noise=np.arange(144) % 5)
    first, second = (
        hl.EstesLearning("log(rt) ~ noise + (1|subject:item)", random_state=SEED).fit(own)
        for own in (data, data.sample(frac=1, random_state=SEED))
    )
    assert ((first.summary() - second.summary())["mean"].abs() < 0.25 * first.summary()["sd"]).all()
    assert "start.noise" in first.summary().index and "rate.noise" not in first.summary().index
    assert len(first.transitions().groupby(["subject", "item"])) == 12


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (
            pd.concat([RAGGED, RAGGED[1:2]]),
            {},
            r"Rows 1 and 16 are the same trial.*'subject': 1, 'trial': 6",
        ),
        (RAGGED, {"series": None}, "series="),
        (RAGGED, {"curve": "power", "rate": "~ trial"}, "cannot use 'trial'"),
        (RAGGED, {"rate": "~ ok"}, "'ok', which changes within a series"),
        (RAGGED.assign(trial=RAGGED.trial / 2), {}, "whole steps"),
        (RAGGED.assign(trial=RAGGED.trial * 1000), {}, "2,000 trials at most"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(hl.HierlearnError, match=message):
        learning(data=data, **options)


def test_stray_accuracy_codes_and_a_session_wide_counter_are_noticed():
    with pytest.raises(hl.DataError, match=r"'ok' is nearly always.*also has -1"):
        learning("ok ~ 1", RAGGED.assign(ok=RAGGED.ok.mask(RAGGED.index == 0, -1)))
    with pytest.warns(UserWarning, match="number the trials within each series"):
        learning(data=WHOLE.assign(trial=np.arange(len(WHOLE))))


def test_a_trial_before_the_first_and_transitions_of_a_gradual_curve_are_refused():
    model = learning(curve="power")
    with pytest.raises(hl.DataError, match="from 5"):
        model.predict(RAGGED.assign(trial=4))
    with pytest.raises(hl.HierlearnError, match="all_at_once"):
        model.transitions()


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::hierlearn.ReliabilityWarning"
)
@pytest.mark.parametrize("rate_sd", [0, pytest.param(0.7, marks=pytest.mark.slow)])
@pytest.mark.parametrize("response", ["rt", pytest.param("correct", marks=pytest.mark.slow)])
@pytest.mark.parametrize("truth", CURVES[:2])
def test_compare_tells_sudden_from_gradual_learning(truth, response, rate_sd):
    formula = "log(rt) ~ 1" if response == "rt" else "correct ~ 1"
    options = {"series": ["subject", "item"], "draws": 400, "chains": 2, "random_state": SEED}
    options |= FLAT | ({"rate": None} if rate_sd else {})
    models = {curve: hl.EstesLearning(formula, curve=curve, **options) for curve in CURVES[:2]}
    wins = np.zeros(2)
    for study in range(10):
        design = {"curve": truth, "response": response, "subject_sd": 0, "rate_sd": rate_sd}
        data = hl.datasets.make_learning(
            8 if response == "rt" else 20, 6, **design, random_state=[SEED, study]
        )
        table = hl.compare(models, ["loo", "bayes_factor"], data=data, max_refits=2)
        wins += table[["elpd_loo", "log_ml"]].idxmax() == truth
    print(truth, response, rate_sd, "wins by LOO and Bayes factor:", list(wins))
    assert wins.min() >= 9


def test_dogs_converge_and_learn_gradually():
    models = {
        c: hl.EstesLearning("avoided ~ 1 + (1|dog)", curve=c, random_state=SEED) for c in CURVES
    }
    table = hl.compare(models, ["loo", "bayes_factor"], data=shared.data("dogs"))
    print(table.round(2).to_string())
    assert table.reliable.all() and list(table.index) == ["exponential", "all_at_once", "power"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hierlearn.ReliabilityWarning")
def test_alphabet_arithmetic_converges():
    formula, models = "log(rt_ms) ~ 1 + (1|subject) + (1|item)", {}
    for curve in CURVES[:2]:
        model = hl.EstesLearning(
            formula, trial="repetition", curve=curve, correlated=False, random_state=SEED
        )
        models[curve] = model.fit(shared.repeated_arithmetic())
        print(model)
        print(model.summary().round(2).to_string())
        assert model.diagnostics_.converged
    print(hl.compare(models, "waic").round().to_string())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*separate modes")
def test_every_seed_finds_both_modes_of_the_exponential_curve():
    """In one of them the tenth item is learned much faster than the others."""
    crossed = dict.fromkeys(FLAT, "~ 1 + (1|subject) + (1|item)")
    options = {"trial": "repetition", "series": ["subject", "item"], "curve": "exponential"}
    shares = []
    for seed in range(SEED, SEED + 4):
        model = hl.EstesLearning("log(rt_ms) ~ 1", random_state=seed, **options, **crossed)
        fast = draws(model.fit(shared.repeated_arithmetic()), "rate.Intercept|item")[:, 9] > 1
        shares.append(fast.mean())
        print(seed, fast.mean(), model.diagnostics_, model.diagnostics_.mode_error)
    assert min(shares) > 0.2 and max(shares) < 0.8 and np.ptp(shares) < 0.15


@pytest.mark.parametrize("rate", [-0.1, 0, 1, 15, np.nan])
def test_a_simulated_rate_lies_between_0_and_1(rate):
    with pytest.raises(hl.HierlearnError, match="rate must lie between 0 and 1"):
        hl.datasets.make_learning(rate=rate)
