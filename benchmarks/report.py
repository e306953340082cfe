"""Measured rows: how they are judged, printed and saved."""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "build/bench"
PEER = "langgraph-checkpoint-aws"


@dataclass(frozen=True)
class Row:
    """One figure, of which less is better. Without `must` or `limit`, it is reported and not judged."""

    work: str
    unit: str
    ours: float
    peer: float | None = None
    must: float | None = None
    """The least ratio, peer over ours, that passes."""
    aim: float | None = None
    """The ratio that tuning works toward."""
    limit: float | None = None
    """The most that `ours` may be, where the peer has no counterpart."""
    column: str | None = None
    """Rows of one `work` that name columns share a line, as our figure and the ratio."""

    @property
    def ratio(self) -> float | None:
        return self.peer / self.ours if self.peer is not None and self.ours > 0 else None

    def _reaches(self, ratio: float) -> bool:
        return self.peer is not None and self.peer >= ratio * self.ours

    @property
    def missed(self) -> bool:
        if self.limit is not None:
            return self.ours > self.limit
        return self.must is not None and not self._reaches(self.must)

    def cells(self) -> dict[str, str]:
        if self.column:
            ratio = f" ({times(self.ratio)})" if self.ratio else ""
            return {"Work": self.work, self.column: f"{figure(self.ours)} {self.unit}{ratio}"}
        if self.missed:
            result = "MISSED"
        elif self.aim is not None:
            result = "aim met" if self._reaches(self.aim) else "must met"
        else:
            result = "" if self.must is None and self.limit is None else "met"
        return {
            "Work": self.work,
            "Unit": self.unit,
            "Peer": figure(self.peer),
            "Ours": figure(self.ours),
            "Ratio": times(self.ratio),
            "Must": times(self.must) if self.limit is None else f"≤ {figure(self.limit)}",
            "Aim": times(self.aim),
            "Result": result,
        }


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[Row]
    note: str = ""
    series: dict[str, list[float]] = field(default_factory=dict)
    """Curves for a chart, by name."""

    def markdown(self) -> str:
        """The table without its empty columns, aligned so that it also reads in a terminal."""
        lines: dict[object, dict[str, str]] = {}
        for position, row in enumerate(self.rows):
            lines.setdefault(row.work if row.column else position, {}).update(row.cells())
        cells = list(lines.values())
        columns = []
        for name in cells[0]:
            if any(row[name] for row in cells):
                texts = [name, *(row[name] for row in cells)]
                width = max(map(len, texts))
                numeric = name not in ("Work", "Unit", "Result")
                head, *body = (text.rjust(width) if numeric else text.ljust(width) for text in texts)
                columns.append([head, "-" * (width - 1) + (":" if numeric else "-"), *body])
        grid = "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
        return "\n\n".join(part for part in (f"### {self.title}", grid, self.note) if part)


def figure(value: float | None) -> str:
    """Three significant digits, or the whole number if it is longer."""
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{figure(ratio)}x"


def machine() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "")
    return (
        f"{os.cpu_count()} cores of {model or platform.machine()}, {memory:.0f} GB, {platform.system()},"
        f" Python {platform.python_version()}, LangGraph {version('langgraph')}, {PEER} {version(PEER)}"
    )


def save(suite: str, tables: list[Table]) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    saved = {"machine": machine(), "tables": [asdict(table) for table in tables]}
    (RESULTS / f"{suite}.json").write_text(json.dumps(saved, indent=1))


def load(suite: str) -> tuple[str, list[Table]] | None:
    """The machine and the tables of a suite's last run, if there was one."""
    path = RESULTS / f"{suite}.json"
    if not path.exists():
        return None
    saved = json.loads(path.read_text())
    tables = [Table(**table | {"rows": [Row(**row) for row in table["rows"]]}) for table in saved["tables"]]
    return saved["machine"], tables
