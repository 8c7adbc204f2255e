"""Progress bars, which keep quiet inside someone else's loop."""

import sys
import traceback
from typing import Any

from tqdm.auto import tqdm

PATIENCE_SECONDS = 2.0


def progress_bar(total: int, description: str, verbose: bool | None) -> Any:
    """With `verbose` None, it shows only for long work on a screen, outside joblib's loops."""
    if verbose is not None:
        return tqdm(total=total, desc=description, disable=not verbose)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    looping = any(module.startswith("joblib.") for module in modules)
    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    hidden = looping or not watched
    return tqdm(total=total, desc=description, disable=hidden, delay=PATIENCE_SECONDS, leave=False)
