"""Who is asking, where another library gives no other way to tell."""

import traceback


def called_from(prefix: str) -> bool:
    """Whether a module whose name starts so is on the call stack."""
    frames = traceback.walk_stack(None)
    return any(frame.f_globals.get("__name__", "").startswith(prefix) for frame, _ in frames)
