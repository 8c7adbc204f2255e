"""Lets a subclass's NumPy-style docstring share entries with that of its base."""

import inspect
import re


def _entries(docstring: str, section: str) -> dict[str, str]:
    """The entries in one section of a dedented NumPy-style docstring, by name."""
    text = docstring.partition(f"{section}\n{'-' * len(section)}\n")[2].partition("\n\n")[0]
    return {entry.split()[0]: entry for entry in re.split(r"\n(?=\S)", text) if entry}


def with_shared_entries(docstring: str, base: str) -> str:
    """Replace each marker line with those of the base's entries that the docstring lacks."""
    docstring = inspect.cleandoc(docstring)  # one that was assigned is not dedented
    for section in ("Parameters", "Attributes"):
        written = _entries(docstring, section)
        shared = [entry for name, entry in _entries(base, section).items() if name not in written]
        docstring = docstring.replace(f"<shared {section.lower()}>", "\n".join(shared))
    return docstring
