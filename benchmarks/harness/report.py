"""Tables of figures: printed as Markdown, and kept as results/KEY.md and results/KEY.json."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from benchmarks.harness.machine import hardware, versions

OURS = "shrinkpack"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Row:
    name: str
    value: float | None = None
    unit: str = ""
    ratio: float | None = None
    note: str = ""
    spread: float | None = None  # half the range of its runs, as a share of the value

    def cells(self) -> list[str]:
        value = "" if self.value is None else f"{number(self.value)} {self.unit}".strip()
        value += "" if self.spread is None else f" ± {self.spread:.0%}"
        ratio = "" if self.ratio is None else f"{number(self.ratio)}x"
        return [self.name, value, ratio, self.note]


def median_of(runs: Sequence[Row]) -> Row:
    """The middle run, with the spread of them all."""
    runs = sorted(runs, key=lambda row: row.value or 0)
    middle = runs[len(runs) // 2]
    spread = (runs[-1].value - runs[0].value) / 2 / middle.value if runs[0].value and len(runs) > 1 else None
    return replace(middle, spread=spread)


def in_turns(turns: Sequence[Callable[[], Row]], repeats: int) -> list[Row]:
    """The median of each, and its ratio to the first. Taking turns lets a slow spell fall on all alike."""
    rounds = [[turn() for turn in turns] for _ in range(repeats)]
    first, *others = map(median_of, zip(*rounds, strict=True))
    return [first, *(replace(row, ratio=row.value / first.value) if row.value else row for row in others)]


@dataclass
class Table:
    key: str
    title: str
    rows: list[Row] = field(default_factory=list)
    ratio_heading: str = f"÷ {OURS}"

    def markdown(self) -> str:
        lines = [["", "Measured", self.ratio_heading, "Notes"], *(row.cells() for row in self.rows)]
        used = [column for column in range(4) if any(line[column] for line in lines[1:])]
        lines.insert(1, ["---", "---:", "---:", "---"])
        body = "\n".join("| " + " | ".join(line[column] for column in used) + " |" for line in lines)
        return f"### {self.title}\n\n{body}\n"


class Report:
    """Publishes each table as soon as it is measured, so that a later failure loses nothing."""

    def __init__(self, work: Path) -> None:
        self._folder = work / "results"
        self._hardware, self._versions = hardware(), versions(work)
        listed = ", ".join(f"{name} {version}" for name, version in self._versions.items())
        print(f"{self._hardware}. {listed}.\n", flush=True)

    def publish(self, table: Table) -> None:
        print(table.markdown(), flush=True)
        rows = [asdict(row) for row in table.rows]
        record = {"title": table.title, "hardware": self._hardware, "versions": self._versions, "rows": rows}
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / f"{table.key}.json").write_text(json.dumps(record, indent=1) + "\n")
        (self._folder / f"{table.key}.md").write_text(table.markdown(), encoding="utf-8")
