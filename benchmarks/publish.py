"""Rewrite the tables of docs/benchmarks.md, the README's headline and the chart, from the saved results."""

import re
import statistics
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from . import SUITES, report

PAGE = report.ROOT / "docs/benchmarks.md"
README = report.ROOT / "README.md"
CHART = report.ROOT / "docs/cost-per-turn.svg"
_LINES = {"peer": (report.PEER, "#b45309"), "ours": ("langgraph-dynamodb", "#1d4ed8")}


def _between(page: str, marker: str, parts: list[str]) -> str:
    """The page, with what stands between two markers replaced."""
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    section = "\n\n".join([opening, *parts, closing])
    page, found = re.subn(f"{opening}.*?{closing}", lambda _: section, page, flags=re.DOTALL)
    if found != 1:
        raise ValueError(f"the page must hold {opening} and {closing} once")
    return page


def with_tables(page: str, suite: str, machine: str, tables: list[report.Table]) -> str:
    source = f"Measured by `make bench ARGS={suite}` on {machine}."
    return _between(page, suite, [source, *(table.markdown() for table in tables)])


def with_headline(page: str, tables: list[report.Table]) -> str:
    """`tables` are those of the suites `saver` and `cold_start`."""
    ratios = {(row.work, row.unit): row.ratio for table in tables for row in table.rows}

    def times(work: str, unit: str) -> str:
        return report.times(ratios[work, unit])

    least, *_, most = sorted(
        ratio for (work, unit), ratio in ratios.items() if work.startswith("`durability=") and unit == "ms"
    )
    shipped = times("Example agent; peer as `sam build` ships it", "CPU ms")
    precompiled = times("Example agent; peer precompiled", "CPU ms")
    cells = {
        "Write units for 50 turns": times("Writes, 50 turns", "units"),
        "Bytes stored after 50 turns": times("Stored, 50 turns", "MB"),
        "Latency that persistence adds to a turn": f"{report.times(least)} to {report.times(most)}",
        "`get_state_history` of 250 checkpoints, time": times("`get_state_history`, 250 checkpoints", "ms"),
        "Cold start with the layer and `fast_init`, CPU time": (
            f"{shipped}; {precompiled} if theirs is precompiled"
        ),
    }
    lines = ["| A tool-calling agent | Theirs over ours |", "|---|---:|"]
    lines += [f"| {work} | {ratio} |" for work, ratio in cells.items()]
    return _between(page, "headline", ["\n".join(lines)])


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
    if (saver := report.load("saver")) and (cold_start := report.load("cold_start")):
        README.write_text(with_headline(README.read_text(), saver[1] + cold_start[1]))
    else:
        print("README: its headline stays, since it needs the results of both saver and cold_start")


if __name__ == "__main__":
    main()
