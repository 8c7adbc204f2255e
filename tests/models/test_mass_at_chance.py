"""MassAtChance against its formula, simulation and real data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hierlearn as hl
from tests import shared
from tests.helpers import SEED, draws, hasty, small


def test_accuracy_and_the_probability_at_chance_follow_the_formula():
    data = small("mass_at_chance")[1]
    model = hasty(
        hl.MassAtChance("p(k, n) ~ duration + (1|subject)", chance=0.25, slope="~ 0 + (1|subject)"),
        data,
    )
    ability = draws(model, "Intercept") + np.outer(data.duration, draws(model, "duration"))
    ability += draws(model, "Intercept|subject").T[data.subject - 1]
    scaled = ability * np.exp(draws(model, "slope.Intercept|subject").T[data.subject - 1])
    accuracy = 0.25 + 1.5 * (stats.norm.cdf(scaled.clip(0)) - 0.5)
    np.testing.assert_allclose(model.predict(data), data.n * accuracy.mean(axis=1))
    np.testing.assert_allclose(model.prob_at_chance(data), (ability <= 0).mean(axis=1))
    expected = stats.binom.pmf(data[["k"]], data[["n"]], accuracy).mean(axis=1)
    np.testing.assert_allclose(model.log_density(data), np.log(expected))


def test_single_trials_recover_the_truth_and_find_the_cells_at_chance():
    trials = hl.datasets.make_priming(30, 150, random_state=SEED)
    identified = trials[trials.task == "prime"].astype({"correct": bool})
    model = hl.MassAtChance("correct ~ C(duration) + (1|subject)", random_state=SEED).fit(
        identified
    )
    summary = model.summary()
    for name, value in trials.attrs["parameters"].items():
        assert abs(summary.loc[name, "mean"] - value) < 4 * summary.loc[name, "sd"]
    cells = identified.drop_duplicates(["subject", "duration"])
    assert np.mean((model.prob_at_chance(cells) - cells.at_chance) ** 2) < 0.08


def test_unusual_labels_and_an_impossible_chance_are_refused():
    trials = hl.datasets.make_priming(3, 10, random_state=SEED)
    labelled = trials.assign(correct=trials.correct.map({1: "a", 0: "b"}))
    with pytest.raises(hl.DataError, match=r"'a', 'b'.*success="):
        hl.MassAtChance().fit(labelled)
    named, plain = hasty(hl.MassAtChance(success="a"), labelled), hasty(hl.MassAtChance(), trials)
    assert named.intercept_ == plain.intercept_
    with pytest.raises(hl.HierlearnError, match="chance must"):
        hl.MassAtChance(chance=50).fit(trials)


@pytest.mark.parametrize("slope", ["auto", pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "experiment",
    ["np13", *(pytest.param(name, marks=pytest.mark.slow) for name in ("np14", "sp9"))],
)
def test_real_priming_experiments_converge(experiment, slope):
    data = shared.data("priming_durations").query("experiment == @experiment")
    formula = "p(n_correct, n_trials) ~ C(duration_frames) + (1|subject)"
    model = hl.MassAtChance(formula, slope=slope, random_state=SEED).fit(data)
    chances = data.assign(p=model.prob_at_chance(data)).groupby("duration_ms").p
    print(
        experiment,
        model.diagnostics_,
        chances.agg(["size", "mean", lambda p: (p > 0.95).sum()]).round(2),
    )
    assert model.diagnostics_.converged and chances.mean().iloc[0] > chances.mean().iloc[-1]


@pytest.mark.parametrize("durations", [(17, 33), (17, 33, 50, 67)])
def test_simulated_priming_needs_an_ability_for_each_duration(durations):
    with pytest.raises(hl.HierlearnError, match=r"abilities needs .* durations"):
        hl.datasets.make_priming(durations=durations)


def test_effects_of_both_signs_are_measured_for_a_check():
    subject, second = np.divmod(np.arange(40), 2)
    accuracy = 0.75 + second * np.linspace(-0.15, 0.2, 20)[subject]
    data = pd.DataFrame({"subject": subject, "c": np.where(second, "b", "a"), "n": 200})
    training = hl.MassAtChance("p(k, n) ~ c + (1|subject)").definition.read(data.assign(k=150))
    check = training.family.predictive_checks(training.table, training.formula)[-1]
    (size,) = check.statistic(200 * accuracy).values()
    assert size == pytest.approx(-np.linspace(-0.15, 0.2, 20).clip(max=0).mean())
    assert list(check.statistic(200 * (0.75 + abs(accuracy - 0.75))).values()) == [0]
