"""Chooses a model's form by what it would cost to sample."""

from hierlearn.forms.clusters import find_clusters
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
SET_UP = 12_000  # what the latent form's search adds, spread over a run's gradients
NANOSECONDS_PER_HYPERPARAMETER = 500
MANY_COLUMNS, ROWS_PER_COLUMN = 20, 3  # with fewer rows, coefficients and sigma form a funnel


def collapsed_form(model: Model, allowed: float | None = None) -> Collapsed | None:
    """The form with all effects integrated out, if the model has one that is cheap enough."""
    if not model.is_linear_normal:
        return None
    elimination, cost = cheapest_elimination(model)
    affordable = max(AFFORDABLE_NANOSECONDS, NANOSECONDS_PER_ROW * len(model.weights))
    if cost > (affordable if allowed is None else allowed):
        return None
    return Collapsed(model, elimination)


def _break_even(model: Model) -> float | None:
    """The collapsed form's cost at which the partly collapsed one is as quick, if it is as safe."""
    if PooledVariance.find(model):  # only the collapsed form has coordinates for that ridge
        return None
    largest, columns = (
        largest_cluster(find_clusters(model, widest_nested=0)),
        model.coordinate_count,
    )
    if model.weights.sum() < ROWS_PER_COLUMN * columns or not (largest or columns > MANY_COLUMNS):
        return None
    hyperparameters = NANOSECONDS_PER_HYPERPARAMETER * len(model.hyperparameters)
    return SET_UP + 1.5 * partial_cost(model, largest) - hyperparameters


def choose_form(model: Model, draws: Draws | None = None) -> Form:
    """The form to sample in; posterior `draws`, if there are any, make it fit better."""
    if model.is_linear_normal and (form := collapsed_form(model, _break_even(model))):
        return form if draws is None else form.refined(draws)
    joint = PartlyCollapsed(model) if model.is_linear_normal else Joint(model)
    return Latent.search(joint) if draws is None else Latent.from_draws(joint, draws)
