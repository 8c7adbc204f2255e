"""Chooses a model's form by what it would cost to sample."""

from hierlearn.forms.collapsed import Collapsed, cheapest_elimination
from hierlearn.forms.form import Form
from hierlearn.forms.joint import Joint
from hierlearn.forms.latent import Latent
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model

# Integrating effects out needs several times fewer gradients, and is safe in any geometry.
AFFORDABLE_NANOSECONDS = 200_000
NANOSECONDS_PER_ROW = 30


def collapsed_form(model: Model) -> Collapsed | None:
    """The form with the effects integrated out, if the model has one that pays."""
    if not model.is_linear_normal:
        return None
    elimination, cost = cheapest_elimination(model)
    if cost > max(AFFORDABLE_NANOSECONDS, NANOSECONDS_PER_ROW * len(model.weights)):
        return None
    return Collapsed(model, elimination)


def choose_form(model: Model, draws: Draws | None = None) -> Form:
    """The form to sample in; posterior `draws`, if there are any, make it fit better."""
    if form := collapsed_form(model):
        return form if draws is None else form.refined(draws)
    return Latent.search(model) if draws is None else Latent.from_draws(Joint(model), draws)
