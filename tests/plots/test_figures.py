"""Plots draw the right numbers, into the axes that they are given."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special

import hierlearn as hl
from tests.helpers import ESTIMATORS, SEED, binomial, experiment, hasty, normal


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


def line(ax, label):
    return next(own for own in ax.lines if own.get_label().startswith(label))


@pytest.mark.filterwarnings("ignore::hierlearn.ReliabilityWarning")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_general_plots_serve_every_estimator(kind, fits, ax):
    model = fits[kind][0]
    name = model.summary().index[1]
    for plot, *arguments in [
        (hl.plots.coefficients, model),
        (hl.plots.prior_posterior, model, name),
        (hl.plots.shrinkage, model),
        (
            hl.plots.means,
            model,
            {"recognition": "studied", "learning": "trial", "mass_at_chance": "duration"}.get(
                kind, "cond"
            ),
        ),
        (hl.plots.predictive_check, model),
        (hl.plots.comparison, model.compare(method="waic")),
    ]:
        ax.clear()
        assert plot(*arguments, ax=ax) is ax.figure and ax.has_data() and ax.get_xlabel()
        ax.figure.canvas.draw()


def test_unpooled_estimates_are_each_groups_own(sleep, sleep_fit, frogs, ax):
    hl.plots.shrinkage(sleep_fit, ax=ax)
    slopes = [np.polyfit(own.Days, own.Reaction, 1)[0] for _, own in sleep.groupby("Subject")]
    np.testing.assert_allclose(line(ax, "Unpooled").get_ydata(), np.sort(slopes), atol=0.02)
    assert (
        np.ptp(line(ax, "Partially").get_ydata()) < np.ptp(slopes)
        and ax.get_ylabel() == "Reaction: Days"
    )
    ax.clear()
    hl.plots.shrinkage(binomial("p(surv, density) ~ 1 + (1|tank)", frogs), ax=ax)
    np.testing.assert_allclose(
        line(ax, "Unpooled").get_ydata(), np.sort(frogs.surv / frogs.density), atol=0.002
    )


def test_roc_shows_the_datas_cumulative_rates(fits, ax):
    model, data = fits["recognition"]
    rates = np.array(
        [[(own.rating >= k).mean() for k in (4, 3, 2)] for _, own in data.groupby("studied")]
    )
    chances = model.predict_proba(data)[:, :0:-1].cumsum(axis=1)
    fitted = np.array([chances[data.studied == kind].mean(axis=0) for kind in (False, True)])
    for plot, scale in ((hl.plots.roc, np.asarray), (hl.plots.zroc, special.ndtri)):
        ax.clear()
        plot(model, ax=ax)
        np.testing.assert_allclose(line(ax, "Data").get_data(), scale(rates))
        np.testing.assert_allclose(line(ax, "Model").get_data(), scale(fitted), atol=0.05)
    with pytest.raises(hl.HierlearnError, match="DualProcessRecognition"):
        hl.plots.roc(fits["normal"][0])


def test_means_are_drawn_among_peoples_own(ax):
    puzzles = hl.datasets.load_puzzles()
    model = hasty(hl.HierarchicalNormal("RT ~ shape*color + (1|ID)"), puzzles)
    hl.plots.means(model, ["shape", "color"], ax=ax)
    expected = hl.means(model, ["color", "shape"])["mean"]
    np.testing.assert_allclose(line(ax, "mono").get_ydata(), expected["monochromatic"])
    assert sorted(ax.lines[0].get_ydata()) == sorted(puzzles.query("color == 'color'").RT)


def test_checks_by_condition(fits, ax):
    model, data = fits["ordinal"]
    for panel, (_, own) in zip(
        hl.plots.predictive_check(model, "cond").axes, data.groupby("cond"), strict=True
    ):
        np.testing.assert_allclose(
            line(panel, "Data").get_ydata(), np.bincount(own.rating, minlength=5)[1:] / len(own)
        )
    model, data = fits["recognition"]
    hl.plots.roc(model, "subject", ax=ax)
    first = data.query("subject == 1 and studied").rating
    np.testing.assert_allclose(ax.lines[2].get_ydata(), [(first >= k).mean() for k in (4, 3, 2)])
    assert len(ax.collections) == 5  # a band for each


def test_learning_curves_and_at_chance(fits, ax):
    model, data = fits["learning"]
    hl.plots.learning_curves(model, [(2, 1)], ax=ax)
    own = data.query("subject == 2 and item == 1")
    np.testing.assert_allclose(
        [drawn.get_ydata() for drawn in ax.lines], [model.predict(own), own.rt]
    )
    assert len(ax.patches) == 7 and len(hl.plots.learning_curves(model, 8).axes) == 8
    model, cells = fits["mass_at_chance"]
    drawn = line(hl.plots.at_chance(model).axes[0], "17").get_data()
    np.testing.assert_allclose(drawn, [(cells.k / cells.n)[::2], model.prob_at_chance(cells)[::2]])


def test_dollars_in_names_are_not_mathematics(sleep, ax):
    model = hasty(
        hl.HierarchicalNormal("Reaction ~ `$_{ $`"), sleep.rename(columns={"Days": "$_{ $"})
    )
    hl.plots.coefficients(model, ax=ax).canvas.draw()
    assert ax.get_yticklabels()[0].get_text() == r"\$_{ \$"


def test_a_model_without_fixed_coefficients_has_none_to_plot(ax):
    model = hasty(hl.HierarchicalNormal("RT ~ 0 + (1|ID)"), hl.datasets.load_puzzles())
    with pytest.raises(hl.HierlearnError, match="no fixed coefficients"):
        hl.plots.coefficients(model, ax=ax)
    assert hl.plots.coefficients(model, ["sigma"], ax=ax) is ax.figure


def test_means_over_a_number_are_curves_with_bands_at_their_true_positions(ax):
    table = experiment(levels="ab").assign(x=lambda t: t.index % 4 * 2.5)
    model = normal("y ~ x*cond + (1|subject)", table, as_written=True)
    hl.plots.means(model, ["x", "cond"], ax=ax)
    for cond in "ab":
        x, y = line(ax, cond).get_data()
        rows = pd.DataFrame({"x": x, "cond": cond})
        np.testing.assert_allclose(y, model.predict(rows, effects="average"))
        assert (x.min(), x.max()) == (0, 7.5)
    assert [type(each).__name__ for each in ax.collections] == ["FillBetweenPolyCollection"] * 2
    dots = np.concatenate([each.get_xdata() for each in ax.lines if each.get_marker() == "."])
    assert set(dots) == {0, 2.5, 5, 7.5}


def test_labels_are_natural_and_in_natural_order_and_no_dot_is_clipped(ax):
    items = [f"q{k}" for k in range(1, 13)]
    model = normal("y ~ item", experiment().assign(item=items * 12))
    figure = hl.plots.predictive_check(model, "item", replicates=5)
    assert [panel.get_title() for panel in figure.axes] == [f"item {x}" for x in items]
    assert not any(line(panel, "Data").get_clip_on() for panel in figure.axes)
    hl.plots.means(model, "item", ax=ax)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == items
    table = hl.datasets.make_learning(2, 3, 6, random_state=SEED)
    table = table.assign(
        sub=pd.factorize(table.subject)[0] + 1.0,
        q=table.item.rank(method="dense").map({1: "q1", 2: "q2", 3: "q10"}),
    )
    learned = hasty(hl.EstesLearning("rt ~ 1", series=["sub", "q"]), table)
    titles = [panel.get_title() for panel in hl.plots.learning_curves(learned).axes]
    assert titles[:3] == ["sub 1, q q1", "sub 1, q q2", "sub 1, q q10"]
    plt.close("all")
