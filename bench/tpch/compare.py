"""Check on queries derived from TPC-H that unskew gives stock DataFusion's answers and is no slower.

Run it from the repository's root: python -m bench.tpch.compare DATA

There are two baselines: unskew with `--strategy off`, timed as a whole process like unskew itself, and the
datafusion Python package at its defaults, timed from the query to the closed file. Exits 1 if a query fails,
an answer differs, or unskew is more than 10% slower than either.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from bench.race import add_run_options, measure

SLOWEST_RATIO = 1.1
# The results of avg and division. Spark rounds them and DataFusion truncates them, each at its own scale.
QUOTIENT_COLUMNS = frozenset({"avg_qty", "avg_price", "avg_disc", "mkt_share", "promo_revenue", "avg_yearly"})


class Baseline(NamedTuple):
    engine: str
    flags: Sequence[str] = ()
    rounded_columns: frozenset[str] = frozenset()


BASELINES = {
    "off": Baseline("unskew", flags=("--strategy", "off")),
    "datafusion": Baseline("datafusion-defaults", rounded_columns=QUOTIENT_COLUMNS),
}


def differ_only_by_rounding(ours: object, theirs: object) -> bool:
    """Whether two numbers are within one unit of the last place that both keep."""
    if not isinstance(ours, Decimal) or not isinstance(theirs, Decimal | float):
        return False
    last_place = max(int(number.as_tuple().exponent) for number in (ours, theirs) if isinstance(number, Decimal))
    return abs(ours - Decimal(theirs)) <= Decimal(10) ** last_place


def first_difference(ours: Path, theirs: Path, rounded_columns: frozenset[str]) -> str | None:
    """Compare in row order, since every query with several rows sorts them."""
    found, expected = pq.read_table(ours), pq.read_table(theirs)
    if found.column_names != expected.column_names:
        return f"columns {found.column_names}, not {expected.column_names}"
    if len(found) != len(expected):
        return f"{len(found)} rows, not {len(expected)}"
    for name in found.column_names:
        for row, (a, b) in enumerate(zip(found[name].to_pylist(), expected[name].to_pylist(), strict=True), start=1):
            if a != b and not (name in rounded_columns and differ_only_by_rounding(a, b)):
                return f"{name} in row {row} is {a}, not {b}"
    return None


def compare(query: Path, scratch: Path, args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """One query's cells of the table, and its failures."""
    answer = scratch / "unskew.parquet"
    ours = measure("unskew", query, answer, args)
    if "error" in ours:
        return [], [f"unskew failed: {ours['error']}"]
    cells, failures = [f"{ours['seconds']:.3f}"], []
    for name, baseline in BASELINES.items():
        expected = scratch / f"{name}.parquet"
        theirs = measure(baseline.engine, query, expected, args, baseline.flags)
        if "error" in theirs:
            cells += ["-", "-"]
            failures.append(f"{name} failed: {theirs['error']}")
            continue
        ratio = ours["seconds"] / theirs["seconds"]
        cells += [f"{theirs['seconds']:.3f}", f"{ratio:.2f}"]
        if difference := first_difference(answer, expected, baseline.rounded_columns):
            failures.append(f"answer differs from {name}: {difference}")
        if ratio > SLOWEST_RATIO:
            failures.append(f"slower than {name}")
    return cells, failures


def print_row(query: str, cells: list[str], note: str = "") -> None:
    print(f"{query:5}{''.join(f'{cell:>14}' for cell in cells)}  {note}".rstrip(), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that generate.py wrote")
    parser.add_argument("queries", type=Path, nargs="*", help="default: every file in queries/")
    add_run_options(parser, runs=5)
    args = parser.parse_args()
    queries = args.queries or sorted(Path(__file__).parent.glob("queries/*.sql"))
    print_row("query", ["unskew s", *(title for name in BASELINES for title in (f"{name} s", "unskew / it"))])
    failed = 0
    for query in queries:
        with tempfile.TemporaryDirectory() as scratch:
            cells, failures = compare(query, Path(scratch), args)
        print_row(query.stem, cells, "; ".join(failures))
        failed += bool(failures)
    print(f"{failed} of {len(queries)} queries failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
