"""Opens a saved model."""

import os
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

from hierlearn.alerts import silenced
from hierlearn.errors import StorageError
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.io import file, version_1, version_2


def _descendants(base: type[HierarchicalEstimator]) -> Iterator[type[HierarchicalEstimator]]:
    for child in base.__subclasses__():
        yield from _descendants(child)
        yield child


def load(path: str | os.PathLike[str]) -> HierarchicalEstimator:
    """Open a model that `save` wrote. Nothing in the file is run or imported.

    Parameters
    ----------
    path : str or path-like
        The file. If it holds an estimator of your own, import that class first.

    Returns
    -------
    HierarchicalEstimator
        Fitted, and of the class that was saved.

    Raises
    ------
    StorageError
        If the file is damaged, foreign or of a newer format.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> with TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/puzzles.nc")
    ...     loaded = hl.load(f"{folder}/puzzles.nc")
    >>> loaded.summary().equals(model.summary())
    True
    """
    try:
        version, header, description, arrays = file.read(path)
        known = {kind.__name__: kind for kind in _descendants(HierarchicalEstimator)}  # type: ignore[type-abstract]
        if header.estimator not in known:
            raise StorageError(f"it holds a {header.estimator!r}; import that class first")
        estimator = known[header.estimator](**header.parameters)
        with silenced():  # the fit gave them
            if version == 1:
                posterior = version_1.read(description, arrays, estimator)
            else:
                if version == 2:
                    estimator.set_params(**version_2.explicit_options(estimator, description))
                posterior = version_2.read(description, arrays, estimator.definition.rules.family)
    except StorageError as error:
        raise StorageError(f"Cannot load {os.fspath(path)}: {error}.") from error.__cause__
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise StorageError(f"Cannot load {os.fspath(path)}: it is damaged ({error!r}).") from error
    # A migration may have made some options explicit.
    header = replace(header, parameters=deepcopy(estimator.get_params()))
    estimator.__dict__.update(header.attributes, posterior_=posterior)
    return estimator
