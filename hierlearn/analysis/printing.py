"""A table that prints all its columns, with those of prose as notes beneath it."""

from collections.abc import Iterable, Sequence
from html import escape
from textwrap import fill
from typing import Any

import pandas as pd

from hierlearn.arrays import PandasSeries

PROSE = ("full", "null", "note")
WIDTH = 100


def _number(value: float) -> str:
    return f"{value:.2f}" if 100 <= abs(value) < 1e7 else f"{value:.4g}"


def _beneath(lines: Iterable[str]) -> str:
    return "".join("\n" + fill(line, WIDTH, subsequent_indent="    ") for line in lines)


class NotedTable(pd.DataFrame):
    """An ordinary DataFrame in all but how it prints.

    ``attrs["remarks"]`` lists further notes, and ``attrs["wording"]`` maps pieces of the prose to
    the words that are printed for them.
    """

    @property
    def _constructor(self) -> type[NotedTable]:
        return NotedTable

    def _split(self) -> tuple[pd.DataFrame, str]:
        prose = [name for name in PROSE if name in self.columns and self[name].dtype.kind == "O"]
        if len(prose) == self.shape[1]:
            return pd.DataFrame(self), ""
        lines = []
        for name in prose:
            texts = self[name][self[name] != ""]
            if name == "null" and "full" in prose:  # a long formula need not come twice
                pairs = zip(texts, self["full"][self[name] != ""], strict=True)
                texts = pd.Series(
                    [str(a).replace(f"{b},", "the same,") for a, b in pairs], texts.index
                )
            for text, rows in texts.groupby(texts.to_numpy(), sort=False):
                labels = dict.fromkeys(map(str, rows.index))
                whose = "" if len(rows) == len(self) else f" ({', '.join(labels)})"
                line = f"{name}{whose}: {text}"
                for piece, words in self.attrs.get("wording", {}).items():
                    line = line.replace(piece, words)
                lines.append(line)
        lines += [f"note: {text}" for text in self.attrs.get("remarks", ())]
        return pd.DataFrame(self).drop(columns=prose), _beneath(lines)

    def to_string(self, *arguments: Any, **options: Any) -> Any:
        if arguments or options.get("buf") or options.get("columns") is not None:
            return super().to_string(*arguments, **options)
        numbers, notes = self._split()
        options.setdefault("float_format", _number)
        return numbers.to_string(**options) + notes

    def _repr_html_(self) -> str | None:
        html = super()._repr_html_()  # type: ignore[misc]
        return html and html + "".join(f"<p>{escape(x)}</p>" for x in self.attrs.get("remarks", ()))

    def __repr__(self) -> str:
        return str(self.to_string(max_rows=pd.get_option("display.max_rows"), line_width=WIDTH))


class NotedSeries(pd.Series):
    """An ordinary Series, with ``attrs["remarks"]`` printed beneath it."""

    def __repr__(self) -> str:
        return super().__repr__() + _beneath(f"note: {x}" for x in self.attrs.get("remarks", ()))


class FindingsTable(pd.DataFrame):
    """An ordinary DataFrame, which prints each finding and remedy in full."""

    def __repr__(self) -> str:
        if list(self.columns) != ["passed", "finding", "remedy"]:
            return super().__repr__()
        lines = []
        for name, passed, finding, remedy in self.itertuples():
            lines.append(f"{'passed' if passed else 'FAILED'}  {name}")
            texts = (finding, remedy) if remedy else ()
            lines += [
                fill(x, WIDTH, initial_indent=" " * 8, subsequent_indent=" " * 8) for x in texts
            ]
        return "\n".join(lines) or "No check applies to this model."

    def _repr_html_(self) -> str | None:
        return self.to_html() if pd.get_option("display.notebook_repr_html") else None

    @property
    def _constructor(self) -> type[FindingsTable]:
        return FindingsTable


def with_remarks[T: (pd.DataFrame, PandasSeries)](answer: T, remarks: Sequence[str]) -> T:
    """The answer, with these further notes beneath it."""
    if not remarks:
        return answer
    noted: Any = (NotedTable if isinstance(answer, pd.DataFrame) else NotedSeries)(answer)
    noted.attrs = answer.attrs | {"remarks": [*answer.attrs.get("remarks", ()), *remarks]}
    found: T = noted
    return found
