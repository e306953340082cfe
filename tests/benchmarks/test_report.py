import pytest

from benchmarks import SUITES, publish, report
from benchmarks.report import Row, Table


@pytest.mark.parametrize(
    ("row", "result"),
    [
        (Row("w", "ms", 10, 19, must=2, aim=3), "MISSED"),
        (Row("w", "ms", 10, 20, must=2, aim=3), "must met"),
        (Row("w", "ms", 10, 30, must=2, aim=3), "aim met"),
        (Row("w", "ms", 0, 1, must=2), "met"),
        (Row("w", "ms", 3, limit=2), "MISSED"),
        (Row("w", "ms", 2, limit=2), "met"),
        (Row("w", "ms", 10, 1), ""),
    ],
)
def test_a_row_is_judged_by_its_target(row, result):
    assert row.cells()["Result"] == result


def test_rows_with_columns_share_a_line():
    rows = [Row("get", "ms", 5, 10, column="Sync"), Row("get", "ms", 6, column="Async")]
    assert Table("T", rows).markdown().splitlines()[4:] == ["| get  | 5 ms (2x) |  6 ms |"]


def test_results_are_read_back_as_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "RESULTS", tmp_path)
    tables = [Table("T", [Row("w", "ms", 1, 2, must=2)], "A note.", {"ours": [1.5]})]
    assert report.load("saver") is None
    report.save("saver", tables)
    assert report.load("saver") == (report.machine(), tables)


@pytest.mark.parametrize("suite", SUITES)
def test_publishing_replaces_only_a_suites_own_tables(suite):
    page = publish.PAGE.read_text()
    first = publish.with_tables(page, suite, "a machine", [Table("Outdated", [Row("w", "ms", 1)])])
    second = publish.with_tables(first, suite, "a machine", [Table(r"Current \1", [Row("w", "ms", 1)])])
    assert r"### Current \1" in second
    assert "Outdated" not in second
    assert second.startswith(page.partition(f"<!-- {suite} -->")[0])
    assert second.endswith(page.partition(f"<!-- /{suite} -->")[2])


def test_the_headline_is_rewritten_from_the_rows_that_it_names():
    ratios = {
        ("Writes, 50 turns", "units"): 11.44,
        ("Stored, 50 turns", "MB"): 18.62,
        ('`durability="sync"`', "ms"): 2.2,
        ('`durability="sync"`', "CPU ms"): 9,
        ('`durability="async"`', "ms"): 2.044,
        ('`durability="exit"`', "ms"): 2.1,
        ("`get_state_history`, 250 checkpoints", "ms"): 14.5,
        ("Example agent; peer as `sam build` ships it", "CPU ms"): 4.741,
        ("Example agent; peer precompiled", "CPU ms"): 2.1,
    }
    tables = [Table("T", [Row(*name, 1, ratio) for name, ratio in ratios.items()])]
    page = publish.with_headline("Above\n<!-- headline -->\nOutdated\n<!-- /headline -->\nBelow", tables)
    assert [line.split(" | ")[1] for line in page.splitlines() if line.startswith("| ")][1:] == [
        "11.4x |",
        "18.6x |",
        "2.04x to 2.2x |",
        "14.5x |",
        "4.74x; 2.1x if theirs is precompiled |",
    ]
    assert page.startswith("Above\n") and page.endswith("\nBelow") and "Outdated" not in page
    assert publish.with_headline(page, tables) == page
    with pytest.raises(ValueError, match="headline"):
        publish.with_headline("No markers", tables)
