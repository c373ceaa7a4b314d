"""Simulate a year of use, and time the everyday requests on the home that it leaves.

    python benchmarks/year.py simulate HOME [--turns 100000] [--replay SHARE]
    python benchmarks/year.py time HOME [--only PATTERN] [--over MS]
    python benchmarks/year.py maintain HOME

`simulate` runs the turns in one process, with a scripted in-process model and a simulated clock: three long messenger
chats, many short conversations in six projects, and four schedules. It creates HOME and HOME-projects. With `--replay`,
that share of the short conversations is stored without running, which takes a tenth of the CPU time.

`time` and `maintain` work on a copy of HOME. `time` measures commands, slash commands and HTTP requests. `maintain`
measures the commands that read or rewrite the whole store, such as a backup.
"""

import argparse
import asyncio
from pathlib import Path

from year_simulation import YearSimulation
from year_timing import time_maintenance, time_requests

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("simulate", "time", "maintain"))
    parser.add_argument("home", type=lambda text: Path(text).resolve())
    parser.add_argument("--turns", type=int, default=100_000)
    parser.add_argument("--replay", type=float, default=0, metavar="SHARE")
    parser.add_argument("--only", default="", metavar="PATTERN", help="run only the requests that match this")
    parser.add_argument("--over", type=float, default=0, metavar="MS", help="show only requests slower than this")
    options = parser.parse_args()
    if options.action == "simulate":
        asyncio.run(YearSimulation(options.home, options.turns, options.replay).run())
    elif options.action == "time":
        asyncio.run(time_requests(options.home, options.only, options.over))
    else:
        time_maintenance(options.home, options.only)
