#!/usr/bin/env python3
"""Write a device fleet's telemetry as Parquet: one folder a table, the same rows for the same options.

Each key of `events` is skewed in its own way:

    device_id            UUID        three runaway devices hold half of the rows; 2% of the rest are unregistered
    session_id           random i64  40% NULL, and 200 bot sessions share 30%
    site_id              i32         Zipf
    site_id, event_date  composite   an outage gives one site 70% of the last three days, so of the last file only
    error_code           i32         75% NULL; one code has 80% of the rest, and 30 alert rules

Every double is a multiple of 1/8, so sums are exact in any order and all engines give the same answer.
"""

import argparse
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FILES = 8
TENANTS = 3_000
SITES = 10_000
ERROR_CODES = 400
BOT_SESSIONS = 200
HOT_CODE_RULES = 30
FIRST_DAY = np.datetime64("2026-03-01")
DAYS = 30
OUTAGE_DAYS = 3
OUTAGE_SITE_RANK = 700
STATUSES = {"ok": 0.82, "retried": 0.1, "throttled": 0.05, "dropped": 0.03}


@dataclass(frozen=True)
class Keys:
    """The values of each key, hottest first."""

    devices: pa.Array
    sessions: pa.Array
    sites: pa.Array
    error_codes: pa.Array


def make_keys(rng: np.random.Generator, large_rows: int) -> Keys:
    devices = [str(uuid.UUID(bytes=rng.bytes(16), version=4)) for _ in range(large_rows + large_rows // 50)]
    return Keys(
        devices=pa.array(devices),
        sessions=pa.array(rng.integers(-(2**63), 2**63, large_rows)),
        sites=pa.array(rng.permutation(SITES) + 1, pa.int32()),
        error_codes=pa.array(rng.choice(100_000, ERROR_CODES, replace=False), pa.int32()),
    )


def labels(rng: np.random.Generator, prefix: str, distinct: int, rows: int) -> pa.Array:
    return pa.array([f"{prefix}-{n}" for n in range(distinct)]).take(rng.integers(distinct, size=rows))


def decimals(unscaled: np.ndarray, precision: int, scale: int) -> pa.Array:
    return pa.array(unscaled, pa.int64()).view(pa.decimal64(precision, scale)).cast(pa.decimal128(precision, scale))


def milliseconds(rng: np.random.Generator, median: float, rows: int) -> np.ndarray:
    return np.round(rng.lognormal(np.log(median), 0.8, rows) * 8) / 8


def with_nulls(rng: np.random.Generator, values: np.ndarray, share: float) -> pa.Array:
    return pa.array(values, mask=rng.random(len(values)) < share)


def hot_ranks(rng: np.random.Generator, shares: list[float], distinct: int, rows: int) -> np.ndarray:
    """Positions in a key's values: the first few with these shares, the others uniform."""
    ranks = np.searchsorted(np.cumsum(shares), rng.random(rows))
    return np.where(ranks < len(shares), ranks, rng.integers(len(shares), distinct, rows))


def events(rng: np.random.Generator, keys: Keys, ids: np.ndarray, total_rows: int) -> pa.Table:
    """The events with these ids, which run in time order."""
    rows = len(ids)
    day = ids * DAYS // total_rows
    in_outage = (day >= DAYS - OUTAGE_DAYS) & (rng.random(rows) < 0.7)
    zipf_site = (SITES ** rng.random(rows)).astype(np.int64) - 1
    session = hot_ranks(rng, [0.5 / BOT_SESSIONS] * BOT_SESSIONS, len(keys.sessions), rows)
    return pa.table(
        {
            "event_id": ids,
            "event_date": FIRST_DAY + day,
            "device_id": keys.devices.take(hot_ranks(rng, [0.35, 0.1, 0.05], len(keys.devices), rows)),
            "session_id": keys.sessions.take(with_nulls(rng, session, 0.4)),
            "site_id": keys.sites.take(np.where(in_outage, OUTAGE_SITE_RANK, zipf_site)),
            "error_code": keys.error_codes.take(with_nulls(rng, hot_ranks(rng, [0.8], ERROR_CODES, rows), 0.75)),
            "status": pa.array(list(STATUSES)).take(rng.choice(len(STATUSES), rows, p=list(STATUSES.values()))),
            "latency_ms": with_nulls(rng, milliseconds(rng, 80, rows), 0.05),
            # 64 bits, because Polars lets a sum of 32-bit integers wrap.
            "payload_bytes": with_nulls(rng, rng.integers(64, 65_536, rows), 0.02),
            "cost": decimals(rng.integers(1, 20_000, rows), 10, 4),
        }
    )


def lookups(rng: np.random.Generator, keys: Keys) -> dict[str, pa.Table]:
    large_rows = len(keys.sessions)
    # Half of the bots are flagged, and a session may be flagged twice.
    flagged = np.concatenate([np.arange(0, BOT_SESSIONS, 2), rng.integers(large_rows, size=large_rows // 10)])
    rules_per_code = np.concatenate([[HOT_CODE_RULES], rng.integers(0, 4, ERROR_CODES - 1)])
    rules = rules_per_code.sum()
    columns = {
        "devices": {
            "device_id": keys.devices[:large_rows],
            "tenant_id": hot_ranks(rng, [0.25], TENANTS, large_rows).astype(np.int32),
            "model": labels(rng, "model", 60, large_rows),
        },
        "tenants": {
            "tenant_id": np.arange(TENANTS, dtype=np.int32),
            "industry": labels(rng, "industry", 18, TENANTS),
            "tier": labels(rng, "tier", 4, TENANTS),
        },
        "sessions": {
            "session_id": keys.sessions,
            "app_version": labels(rng, "release", 150, large_rows),
            "baseline_ms": with_nulls(rng, milliseconds(rng, 60, large_rows), 0.1),
        },
        "flagged_sessions": {
            "session_id": keys.sessions.take(flagged),
            "reason": labels(rng, "reason", 6, len(flagged)),
        },
        "sites": {
            "site_id": keys.sites,
            "region": labels(rng, "region", 30, SITES),
            "retry_fee": decimals(rng.integers(1, 500, SITES), 8, 4),
        },
        "site_days": {
            "site_id": keys.sites.take(np.repeat(np.arange(SITES), DAYS)),
            "service_date": FIRST_DAY + np.tile(np.arange(DAYS), SITES),
            "carrier": labels(rng, "carrier", 45, SITES * DAYS),
            "target_ms": milliseconds(rng, 100, SITES * DAYS),
        },
        "alert_rules": {
            "error_code": keys.error_codes.take(np.repeat(np.arange(ERROR_CODES), rules_per_code)),
            "team": labels(rng, "team", 25, rules),
            "threshold_ms": milliseconds(rng, 150, rules),
        },
    }
    return {name: pa.table(table) for name, table in columns.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--rows", type=int, default=20_000_000, help="events; devices and sessions get a tenth")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--row-group", type=int, default=500_000, help="rows in a Parquet row group")
    args = parser.parse_args()

    def write(name: str, part: int, table: pa.Table) -> None:
        folder = args.dir / name
        folder.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, folder / f"part-{part}.parquet", compression="zstd", row_group_size=args.row_group)

    rng = np.random.default_rng(args.seed)
    keys = make_keys(rng, max(args.rows // 10, 2 * BOT_SESSIONS))
    for name, table in lookups(rng, keys).items():
        write(name, 0, table.take(rng.permutation(len(table))))
    for part in range(FILES):
        ids = np.arange(args.rows * part // FILES, args.rows * (part + 1) // FILES)
        write("events", part, events(rng, keys, ids, args.rows))


if __name__ == "__main__":
    main()
