import matplotlib
import pytest

import hierlearn as hl

matplotlib.use("Agg")


@pytest.fixture
def sleep():
    return hl.datasets.load_sleepstudy()


@pytest.fixture
def frogs():
    return hl.datasets.load_reedfrogs()


@pytest.fixture(scope="session")
def sleep_fit():
    model = hl.HierarchicalNormal("Reaction ~ Days + (Days|Subject)", random_state=0)
    return model.fit(hl.datasets.load_sleepstudy())


@pytest.fixture(scope="session")
def fits():
    """A small fit of each estimator, with its data, made when first asked for."""
    from tests.helpers import SmallFits

    return SmallFits()
