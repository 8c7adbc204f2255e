"""Warnings, and a way to hold them back that is safe in threads.

`warnings.catch_warnings` swaps the filters of the whole process, so two threads that overlap in it
can leave every warning silenced.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_PACKAGE = os.path.dirname(__file__) + os.sep
_is_silenced = ContextVar("is_silenced", default=False)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """As `warnings.warn` at the user's own line, unless the caller is inside `silenced`."""
    if not _is_silenced.get():
        warnings.warn(message, category, skip_file_prefixes=(_PACKAGE,))


@contextmanager
def silenced() -> Iterator[None]:
    """Hold back hierlearn's warnings and NumPy's, in this thread alone."""
    token = _is_silenced.set(True)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _is_silenced.reset(token)
