"""Clocks and gauges."""

import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path

Work = Callable[[], object]


def seconds(work: Work, runs: int, before: Work = lambda: None) -> float:
    """The median time of `work`. `before` is not timed."""
    times = []
    for _ in range(runs):
        before()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def median_ms(work: Work, runs: int = 7) -> float:
    return 1000 * seconds(work, runs)


def in_turns(works: Mapping[str, Work], before: Work = lambda: None, turns: int = 3) -> dict[str, float]:
    """The median time of each. They take turns, so that a slow spell of the machine falls on all."""
    runs, times = dict.fromkeys(works, 1), {name: [] for name in works}
    for _ in range(turns):
        for name, work in works.items():
            times[name].append(seconds(work, runs[name], before))
            # Quick work is repeated for a fifth of a second.
            runs[name] = max(1, min(2000, int(0.2 / times[name][-1])))
    return {name: statistics.median(found) for name, found in times.items()}


def peak_private_mb(command: list[str | Path]) -> float:
    """Runs the command. Mapped tables are shared with every other reader, so they don't count."""
    process = subprocess.Popen(command)
    peak_kb = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak_kb = max([peak_kb, *(int(line.split()[1]) for line in status if line.startswith("RssAnon"))])
        time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak_kb / 1024
