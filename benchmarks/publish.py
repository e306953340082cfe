"""Rewrite the tables of docs/benchmarks.md, and draw docs/cost-per-turn.svg, from the saved results."""

import re
import statistics
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from . import SUITES, report

PAGE = report.ROOT / "docs/benchmarks.md"
CHART = report.ROOT / "docs/cost-per-turn.svg"
_LINES = {"peer": (report.PEER, "#b45309"), "ours": ("langgraph-dynamodb", "#1d4ed8")}


def with_tables(page: str, suite: str, machine: str, tables: list[report.Table]) -> str:
    """The page, with what stands between the suite's two markers replaced."""
    opening, closing = f"<!-- {suite} -->", f"<!-- /{suite} -->"
    parts = [opening, f"Measured by `make bench ARGS={suite}` on {machine}."]
    section = "\n\n".join([*parts, *(table.markdown() for table in tables), closing])
    page, found = re.subn(f"{opening}.*?{closing}", lambda _: section, page, flags=re.DOTALL)
    if found != 1:
        raise ValueError(f"{PAGE.name} must hold {opening} and {closing} once")
    return page


def draw(series: dict[str, list[float]], path: Path) -> None:
    """Dollars per million turns, by the turn's place in its conversation."""
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    last = len(series["ours"])
    for side, (name, colour) in _LINES.items():
        dollars = series[side]
        axes.plot(range(1, last + 1), dollars, color=colour, linewidth=2)
        label = f"{name}\n\\${report.figure(statistics.mean(dollars))} on average"
        axes.annotate(
            label, (last, dollars[-1]), (8, 0), textcoords="offset points", color=colour, va="center"
        )
    axes.set_title("What a tool agent's turn costs in DynamoDB requests", loc="left", weight="bold")
    axes.set(xlabel="Turn of the conversation", ylabel="Per million turns", xlim=(1, last), ylim=(0, None))
    axes.yaxis.set_major_formatter("\\${x:.0f}")
    axes.grid(axis="y", color="#e5e7eb")
    axes.spines[["top", "right"]].set_visible(False)
    # With no date and fixed ids, the same figures give the same file.
    with rc_context({"svg.hashsalt": path.name}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    page = PAGE.read_text()
    for suite in SUITES:
        if (saved := report.load(suite)) is None:
            print(f"{suite}: no results, so its tables stay; run `make bench ARGS={suite}`")
            continue
        machine, tables = saved
        page = with_tables(page, suite, machine, tables)
        if suite == "saver":
            draw(next(table.series for table in tables if table.series), CHART)
        print(f"{suite}: {len(tables)} tables")
    PAGE.write_text(page)


if __name__ == "__main__":
    main()
