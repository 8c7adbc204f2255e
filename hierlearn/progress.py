"""Progress bars, which keep quiet inside someone else's loop."""

import sys
from typing import Any

from tqdm.auto import tqdm

from hierlearn.callers import called_from

PATIENCE_SECONDS = 2.0


def progress_bar(total: int, description: str, verbose: bool | None) -> Any:
    """With `verbose` None, it shows only for long work on a screen, outside joblib's loops."""
    if verbose is not None or sys.stderr is None:
        return tqdm(total=total, desc=description, disable=not (verbose and sys.stderr))
    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    hidden = not watched or called_from("joblib.")
    return tqdm(total=total, desc=description, disable=hidden, delay=PATIENCE_SECONDS, leave=False)
