"""Rival cognitive models get the same freedom."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import hierlearn as hl
from tests import shared
from tests.helpers import SEED, hasty

SERIES = {"series": ["subject", "item"], "random_state": SEED}


def log_bf(first, second, data):
    table = hl.compare({"first": first, "second": second}, "bayes_factor", data=data)
    print(table.to_string())
    assert table.reliable.all()
    return table.log_ml["first"] - table.log_ml["second"]


@pytest.mark.parametrize(
    "truth", ["exponential", pytest.param("all_at_once", marks=pytest.mark.slow)]
)
def test_variety_among_gradual_learners_is_no_evidence_for_jumps(truth):
    data = hl.datasets.make_learning(12, 4, curve=truth, rate_sd=1, random_state=SEED)
    models = (
        hl.EstesLearning("log(rt) ~ 1 + (1|subject)", curve=own, **SERIES)
        for own in ("all_at_once", "exponential")
    )
    assert log_bf(*models, data) * (1 if truth == "all_at_once" else -1) > 10


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("rt ~ 1 + (1|subject)", {"end": "~ 1"}, {"start", "rate"}),
        ("rt ~ 1 + (1|subject/item)", {}, set()),
        ("rt ~ 1 + (1|pair)", {}, set()),
        ("rt ~ 1 + (0 + trial|subject:item)", {"rate": "~ 1"}, {"start", "end"}),
    ],
)
def test_an_inherited_formula_gets_a_series_effect_unless_it_has_one(formula, options, expected):
    data = hl.datasets.make_learning(3, 2, 5).assign(pair=lambda t: 10 * t.subject + t.item)
    names = hl.EstesLearning(formula, **SERIES | options).definition.build(data).names
    assert {n.split(".")[0] for n in names if n.endswith("sd(Intercept|subject:item)")} == expected


def test_given_values_may_leave_out_what_the_defaults_add():
    design = hl.datasets.make_learning(3, 2, 5).drop(columns="rt")
    truth = {"start.Intercept": 1, "end.Intercept": 0, "rate.Intercept": 0, "sigma": 1e-9}
    model = hl.EstesLearning("y ~ 1", curve="exponential", **SERIES)
    np.testing.assert_allclose(
        hl.simulate(model, design, truth).y, 0.5 ** (design.trial - 1), atol=1e-6
    )
    with pytest.raises(hl.PriorError, match=r"Give values for 'start.sd\(Intercept\|subject\)'"):
        hl.simulate(model.set_params(formula="y ~ 1 + (1|subject)"), design, truth)
    ratings = hl.datasets.make_recognition(4, 20, process="unequal_variance", random_state=SEED)
    model = hl.DualProcessRecognition(
        "rating ~ 1 + (1|subject) + (1|item)", process="unequal_variance"
    )
    drawn = hl.simulate(model, ratings, ratings.attrs["parameters"]).attrs["parameters"]
    assert drawn["old_sd.sd(Intercept|item)"] == 0


def test_the_first_trial_stays_first_when_it_is_dropped():
    data = hl.datasets.make_learning(
        30, 4, curve="exponential", rate=0.4, subject_sd=0, random_state=SEED
    )
    flat = dict.fromkeys(["start", "end", "rate"], "~ 1")
    model = hl.EstesLearning("log(rt) ~ 1", curve="exponential", missing="drop", **SERIES | flat)
    start = (
        model.fit(data.assign(rt=data.rt.mask(data.trial == 1))).summary().loc["start.Intercept"]
    )
    assert abs(start["mean"] - np.log(2000)) < 3.5 * start["sd"] < np.log(2000 / 1473)
    assert np.isfinite(model.predict(data.head(1))).all()


def processes(formula, **options):
    return (
        hl.DualProcessRecognition(formula, process=own, random_state=SEED, **options)
        for own in ("dual", "unequal_variance")
    )


@pytest.mark.slow
@pytest.mark.parametrize(("correlated", "expected"), [(True, -40), (False, -43)])
def test_onypers_words_favour_unequal_variance(correlated, expected):
    data = shared.data("recognition_counts").query("study == 'Onyper_2010-Words'")
    options = {"studied": "old", "count": "count", "correlated": correlated}
    found = log_bf(*processes("rating ~ 1 + (1|subject)", **options), data)
    assert found == pytest.approx(expected, abs=3)


@pytest.mark.slow
def test_the_lead_of_the_dual_process_is_small_once_old_sd_varies():
    models = processes("rating ~ lag + (1|subject) + (1|item)", correlated=False)
    assert log_bf(*models, shared.data("recognition")) == pytest.approx(45, abs=10)


def test_people_who_see_the_prime_faintly_are_not_certified_as_at_chance():
    subject, duration = np.indices((25, 3)).reshape(2, -1)
    certified = 0
    for study in range(3):
        rng = np.random.default_rng([SEED, study])
        ability = np.array([0.08, 0.5, 1.2])[duration] * rng.lognormal(0, 0.5, 25)[subject]
        data = pd.DataFrame(
            {
                "subject": subject,
                "duration": duration,
                "k": rng.binomial(100, special.ndtr(ability)),
            }
        )
        model = hl.MassAtChance("p(k, 100) ~ C(duration) + (1|subject)", random_state=SEED)
        certified += (model.fit(data).prob_at_chance(data) > 0.95).sum()
    assert certified <= 3


def test_the_person_slope_needs_several_conditions():
    data = hl.datasets.make_priming(4, 10, random_state=SEED).assign(old=lambda t: t.subject > 2)

    def has_slope(right, **options):
        model = hasty(hl.MassAtChance(f"correct ~ {right} + (1|subject)", **options), data)
        return "slope.sd(Intercept|subject)" in model.summary().index

    assert has_slope("duration") and has_slope("C(duration) + (1|subject:duration)")
    assert not (has_slope("1") or has_slope("old") or has_slope("duration", slope=None))
