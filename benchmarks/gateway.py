"""Test the gateway with repeated SIGKILLs, or sample its resource usage over many turns. Linux only.

python benchmarks/gateway.py kills [SEED [LAG]]    Until the last kill, sending a reply takes LAG seconds.
python benchmarks/gateway.py levels [TURNS]
"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support import soak
from support.runtime_harness import RuntimeHarness

with tempfile.TemporaryDirectory() as directory:
    harness = RuntimeHarness(Path(directory))
    if sys.argv[1:2] == ["kills"]:
        seed = int(sys.argv[2]) if sys.argv[2:] else 1
        send_delay = float(sys.argv[3]) if sys.argv[3:] else 0.0
        report = soak.run_kill_test(harness, 1_000, 50, 20, seed, send_delay)
        print(json.dumps(report, indent=1))
        if violations := soak.find_violations(report):
            sys.exit(f"Failed: {'; '.join(violations)}")
    elif sys.argv[1:2] == ["levels"]:
        turn_count = int(sys.argv[2]) if sys.argv[2:] else 3_000
        for turns, sample in soak.sample_resource_usage(harness, turn_count, 300).items():
            print(f"{turns:5} turns: {sample}")
    else:
        sys.exit(__doc__)
