"""Records real Spark's answers into the case files. Needs pyspark 4 and Java.

    python record.py          answers the cases that have no answer yet
    python record.py --all    answers every case again

The file format is described in spark/cases.rs.
"""

import json
import logging
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from py4j.protocol import Py4JJavaError  # type: ignore[import-untyped, import-not-found, unused-ignore]
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import DataType

FOLDER = Path(__file__).parent / "spark"
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "1",
}


def type_name(data_type: DataType) -> str:
    """An Arrow column does not keep an interval's units, so intervals are recorded in their widest type."""
    name: str = data_type.simpleString()
    if name.startswith("interval"):
        return "interval year to month" if re.search("year|month", name) else "interval day to second"
    return name


def cell(text: str | None, kind: str) -> str:
    if text is None:
        return "NULL"
    return json.dumps(text, ensure_ascii=False) if kind == "string" else text


def result_lines(frame: DataFrame, ordered: bool) -> list[str]:
    kinds = [type_name(field.dataType) for field in frame.schema]
    header = [f"{json.dumps(name, ensure_ascii=False)} {kind}" for name, kind in zip(frame.columns, kinds, strict=True)]
    texts = [
        f"CAST(CAST(c{index} AS {kind}) AS STRING)" if kind.startswith("interval") else f"CAST(c{index} AS STRING)"
        for index, kind in enumerate(kinds)
    ]
    rows = frame.toDF(*(f"c{index}" for index in range(len(kinds)))).selectExpr(*texts).collect()
    lines = [" | ".join(map(cell, row, kinds)) for row in rows]
    return [" | ".join(header), *(lines if ordered else sorted(lines))]


def answered(spark: SparkSession, block: str) -> str:
    """A block of a case file, with Spark's answer if it is a query that needs one."""
    question, _, answer = block.partition("\n----\n")
    head, _, sql = question.partition("\n")
    if not head.startswith("query") or (answer and "--all" not in sys.argv):
        return block
    try:
        lines = result_lines(spark.sql(sql), ordered="ordered" in head)
    except PySparkException as error:
        lines = [f"error {error.getCondition() or type(error).__name__}"]
    except Py4JJavaError as error:
        lines = [f"error {error.java_exception.getClass().getSimpleName()}"]
    return "\n".join([question, "----", *lines])


def blocks_of(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").strip("\n").split("\n\n")


def main() -> None:
    spark = SparkSession.builder.master("local[1]").config(map=dict(SETTINGS)).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    logging.disable()
    for path in sorted((FOLDER / "cases").glob("*.slt")):
        blocks = blocks_of(path)
        zones = [block.removeprefix("timezone ") for block in blocks if block.startswith("timezone ")]
        spark.conf.set("spark.sql.session.timeZone", zones[0] if zones else "UTC")
        for block in blocks_of(FOLDER / "tables.slt"):
            head, _, sql = block.partition("\n")
            if head.startswith("table "):
                spark.sql(sql).createOrReplaceTempView(head.removeprefix("table "))
        with ThreadPoolExecutor(2) as pool:
            path.write_text("\n\n".join(pool.map(partial(answered, spark), blocks)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
