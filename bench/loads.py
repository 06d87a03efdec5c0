#!/usr/bin/env python3
"""Check the task loads of the partitioned plan on the payments data.

Each join query runs as written, as a full outer join and as an anti join, on the data as it is and
sorted by the join's key. A case passes if its load is at most 1.3, the load of its join is as
predicted, and its answer is DuckDB's.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

QUERIES = Path(__file__).parent / "payments" / "queries"
NUMBERS = ("01", "02", "03", "04", "05", "06", "12")
MOST_LOAD = 1.3
MOST_PREDICTION_ERROR = 0.15
# The error of a smaller load is taken against this one: such a join is nearly gone, and a ratio says little.
SMALL_LOAD = 0.5
MOST_OUTPUT_SKEW = 1.5
JOIN = re.compile(r"(?:LEFT )?JOIN (\w+ \w+ ON t\.(\w+) = \S+)(?:\s+WHERE (.*))?")


@dataclass
class Case:
    name: str
    sql: str
    tables: dict[str, str]
    # Whether rows out must be even, which matters where a join multiplies them.
    judges_output: bool = False


def variants(sql: str) -> dict[str, str]:
    """A condition on both sides moves into ON, or it would turn the outer join back into an inner one."""
    join = JOIN.search(sql)
    assert join, sql
    on = f"{join[1]} AND {join[3]}" if join[3] else join[1]
    totals = "SELECT t.event_date, count(*) AS txns, sum(t.amount) AS total FROM transactions t"
    return {
        "": sql,
        " full": sql.replace(join[0], f"FULL JOIN {on}"),
        " anti": f"{totals} LEFT ANTI JOIN {on} GROUP BY t.event_date",
    }


def write(select: str, path: Path, row_group: int) -> str:
    if not path.exists():
        partial = path.with_suffix(".partial")
        duckdb.execute(f"COPY ({select}) TO '{partial}' (FORMAT parquet, ROW_GROUP_SIZE {row_group})")
        partial.rename(path)
    return str(path)


def cases(data: Path, scratch: Path, only: re.Pattern[str]) -> Iterator[Case]:
    tables = {folder.name: f"{folder}/*.parquet" for folder in data.iterdir() if folder.is_dir()}
    facts = f"'{tables['transactions']}'"
    [(rows,)] = duckdb.execute(f"SELECT count(*) FROM {facts}").fetchall()
    row_group = max(rows // 20, 1)
    texts = {number: next(QUERIES.glob(f"{number}_*.sql")).read_text() for number in NUMBERS}
    for number, text in texts.items():
        [(_, key, _)] = JOIN.findall(text)
        for variant, sql in variants(text).items():
            if only.search(name := number + variant):
                yield Case(name, sql, tables)
            if only.search(name := f"{name} sorted"):
                select = f"SELECT {key}, amount, event_date FROM {facts} ORDER BY {key}"
                ordered = write(select, scratch / f"by_{key}.parquet", row_group)
                yield Case(name, sql, tables | {"transactions": ordered})

    if only.search(name := "03 beside 5x"):
        accounts = f"'{tables['accounts']}'"
        select = f"FROM {facts} WHERE txn_id < (SELECT count(*) // 5 FROM {accounts})"
        yield Case(name, texts["03"], tables | {"transactions": write(select, scratch / "few.parquet", row_group)})
    if only.search(name := "20,000 by 20,000"):
        select = "SELECT 7 AS item, (hash(i) % 1000003)::BIGINT AS price FROM range(20000) r(i)"
        sql = "SELECT count(*), max(b.price - a.price) FROM bids a JOIN bids b ON a.item = b.item AND a.price < b.price"
        yield Case(name, sql, {"bids": write(select, scratch / "bids.parquet", 20_000)}, judges_output=True)


def has_answer(case: Case, result: Path) -> bool:
    db = duckdb.connect()
    db.execute("SET enable_progress_bar = false")
    for name, path in case.tables.items():
        db.execute(f"CREATE VIEW {name} AS FROM '{path}'")
    expected = db.execute(case.sql.replace("LEFT ANTI", "ANTI")).fetchall()
    return sorted(expected, key=str) == sorted(db.execute(f"FROM '{result}'").fetchall(), key=str)


def check(case: Case, args: argparse.Namespace, scratch: Path) -> bool:
    def unskew(command: str, *flags: str) -> str:
        tables = [f"--table={name}={path}" for name, path in case.tables.items()]
        plan = [f"--partitions={args.partitions}", f"--broadcast-limit={args.broadcast_limit}"]
        line = [args.unskew, command, "-", *tables, *plan, *flags]
        done = subprocess.run(line, input=case.sql, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{case.name}: {done.stderr}")
        return done.stdout

    [join] = json.loads(unskew("explain", "--format=json"))["joins"]
    result, report_file = scratch / "result.parquet", scratch / "report.json"
    unskew("run", f"--output={result}", "--mode=overwrite", f"--report={report_file}")
    report = json.loads(report_file.read_text())

    def busiest(stages: list[Any]) -> int:
        return max((task["shuffle_rows"] for stage in stages for task in stage["tasks"]), default=0)

    joins = [stage for stage in report["stages"] if "join" in stage["name"]]
    measured = report["load"] * busiest(joins) / max(busiest(report["stages"]), 1)
    predicted = join["load_after"]
    faults = [] if has_answer(case, result) else ["WRONG ANSWER"]
    if abs(predicted - measured) > MOST_PREDICTION_ERROR * max(measured, SMALL_LOAD):
        faults.append("MISPREDICTED")
    note = ", ".join(dict.fromkeys(fix["kind"] for fix in report["fixes"])) or "none"
    if case.judges_output:
        # The stage aggregates the joined rows at once, so a task's pairs are worked out from the rows it reads.
        pairs = [task["shuffle_rows"] ** 2 for task in joins[0]["tasks"]]
        skew = max(pairs) * args.partitions / sum(pairs)
        note += f"; skew ratio of pairs {skew:.2f}"
        faults += ["UNEVEN"] * (skew > MOST_OUTPUT_SKEW)
    elif report["load"] > MOST_LOAD:
        faults.append("UNEVEN")
    figures = f"{join['load_before']:8.2f} {predicted:9.2f} {measured:8.2f} {report['load']:6.2f}"
    print(f"{case.name:17} {figures} {report['wall_seconds']:7.1f}  {note} {' '.join(faults)}", flush=True)
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--unskew", required=True, help="the binary")
    parser.add_argument("--partitions", type=int, default=200)
    parser.add_argument("--broadcast-limit", default="2MB")
    parser.add_argument("--only", type=re.compile, default=re.compile(""), help="a pattern for the cases' names")
    args = parser.parse_args()
    duckdb.execute("SET enable_progress_bar = false")
    print(f"{'':17} {'before':>8} {'predicted':>9} {'measured':>8} {'query':>6} {'seconds':>7}  fixes")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        passed = [check(case, args, scratch) for case in cases(args.data, scratch, args.only)]
    sys.exit(0 if passed and all(passed) else 1)


if __name__ == "__main__":
    main()
