"""What a section finds: a table, and how it stands against its targets."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_RELATIONS = {"at least": operator.ge, "at most": operator.le, "above": operator.gt, "below": operator.lt}


class Target(NamedTuple):
    what: str
    value: float
    relation: str
    limit: float

    @property
    def is_met(self) -> bool:
        return _RELATIONS[self.relation](self.value, self.limit)


@dataclass
class Figures:
    title: str
    targets: list[Target]
    columns: dict[str, dict[str, float]] = field(default_factory=dict)
    """By heading, then by model."""
    charted: dict[str, dict[str, float]] = field(default_factory=dict)
    rows: str = "Model"

    def markdown(self) -> str:
        """For the manual: the columns or, where there are none, the values that the targets judge."""
        models = dict.fromkeys(model for column in self.columns.values() for model in column)
        rows = [[model, *(_number(column.get(model)) for column in self.columns.values())] for model in models]
        values = [[t.what, _number(t.value)] for t in self.targets]
        table = _table([self.rows, *self.columns], rows) if rows else _table(["Figure", "Measured"], values)
        return f"## {self.title}\n\n{table}"

    def verdicts(self) -> str:
        rows = [
            [t.what, _number(t.value), f"{t.relation} {t.limit:g}", "met" if t.is_met else "**missed**"]
            for t in self.targets
        ]
        return _table(["Figure", "Measured", "Target", "Result"], rows) if rows else ""


def _number(x: float | None) -> str:
    return "" if x is None else f"{x:,.0f}" if abs(x) >= 100 or isinstance(x, int) else f"{x:#.3g}"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Padded, so that it reads well in a terminal too."""
    widths = [max(map(len, column)) for column in zip(headings, *rows)]
    lines = [headings, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
