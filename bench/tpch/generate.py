#!/usr/bin/env python3
"""Write the TPC-H tables as Parquet with tpchgen-cli: one folder a table."""

import argparse
import subprocess
import sys
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--scale", default="1", help="the scale factor")
    args = parser.parse_args()
    tpchgen = Path(sys.executable).with_name("tpchgen-cli")
    # Asking for parts, even one, gives each table its own folder.
    return subprocess.call([tpchgen, "parquet", "--scale-factor", args.scale, "--parts", "1", "--output-dir", args.dir])


if __name__ == "__main__":
    sys.exit(main())
