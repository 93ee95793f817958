"""Runs the benchmarks one after another: python -m benchmarks [NAME ...]"""

import subprocess
import sys

ALL = (
    "latency",
    "application",
    "builds",
    "near-native",
    "new-slave",
    "scale",
    "dispatch",
    "upstream",
    "resolution",
    "pages",
    "soak",
    "repairs",
    "essentials",
    "reproducibility",
)

if unknown := set(sys.argv[1:]) - set(ALL):
    sys.exit(f"There is no benchmark {min(unknown)}. Choose from: {', '.join(ALL)}.")
statuses = []
for name in sys.argv[1:] or ALL:
    print(f"\n== {name}", flush=True)
    statuses.append(subprocess.run([sys.executable, "-m", f"benchmarks.{name.replace('-', '_')}"]).returncode)
sys.exit(any(statuses))
