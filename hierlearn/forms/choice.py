"""Chooses a model's form by what it would cost to sample."""

from hierlearn.forms.clusters import Cluster, find_clusters
from hierlearn.forms.collapsed import Collapsed, cheapest_elimination
from hierlearn.forms.form import Form
from hierlearn.forms.joint import Joint
from hierlearn.forms.latent import Latent
from hierlearn.forms.partly_collapsed import PartlyCollapsed, largest_cluster, partial_cost
from hierlearn.forms.total_variance import PooledVariance
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model

# Integrating everything out is safe in any geometry, and so worth this much for a gradient.
AFFORDABLE_NANOSECONDS = 200_000
NANOSECONDS_PER_ROW = 30
SET_UP, GRADIENTS_IN_A_RUN = 8e7, 10_000  # what the latent form adds, and each core's share
NANOSECONDS_PER_HYPERPARAMETER = 500
MANY_COLUMNS, ROWS_PER_COLUMN = 20, 3  # with fewer rows, coefficients and sigma form a funnel


def collapsed_form(model: Model) -> Collapsed | None:
    """The form with all effects integrated out, if the model has one that is affordable."""
    if not model.is_linear_normal:
        return None
    return _collapsed(model, find_clusters(model, widest_nested=0), _affordable(model))


def _collapsed(model: Model, clusters: list[Cluster], allowed: float) -> Collapsed | None:
    elimination, cost = cheapest_elimination(model, clusters, allowed)
    return Collapsed(model, elimination) if cost <= allowed else None


def _affordable(model: Model) -> float:
    return max(AFFORDABLE_NANOSECONDS, NANOSECONDS_PER_ROW * len(model.weights))


def _worth_collapsing(model: Model, clusters: list[Cluster], gradients: int) -> float:
    """The collapsed form's cost at which the partly collapsed one is as quick, if it is as safe."""
    largest, columns = largest_cluster(clusters), model.coordinate_count
    is_tall = model.weights.sum() >= ROWS_PER_COLUMN * columns
    # Only the collapsed form has coordinates for a pooled variance's ridge.
    if PooledVariance.find(model) or not (is_tall and (largest or columns > MANY_COLUMNS)):
        return _affordable(model)
    hyperparameters = NANOSECONDS_PER_HYPERPARAMETER * len(model.hyperparameters)
    return SET_UP / gradients + 1.5 * partial_cost(model, largest) - hyperparameters


def choose_form(
    model: Model, draws: Draws | None = None, gradients: int = GRADIENTS_IN_A_RUN
) -> Form:
    """The quickest for so many `gradients`. Posterior `draws`, if any, make it fit better."""
    if model.is_linear_normal:
        clusters = find_clusters(model, widest_nested=0)
        if form := _collapsed(model, clusters, _worth_collapsing(model, clusters, gradients)):
            return form if draws is None else form.refined(draws)
    joint = PartlyCollapsed(model, clusters) if model.is_linear_normal else Joint(model)
    return Latent.search(joint) if draws is None else Latent.from_draws(joint, draws)
