"""What the benchmarks share: sides that take turns, and their table."""

import platform
import re
import statistics
import sys
from importlib.metadata import version
from pathlib import Path


def in_turn(sides, repeats):
    """Each side is a function that returns a rate. Taking turns spreads the machine's moods."""
    rates = {name: [] for name in sides}
    for _ in range(repeats):
        for name, side in sides.items():
            rates[name].append(side())
    return rates


def show(title, rates, unit, ours=1):
    """Medians and ranges, then each of the first `ours` sides over each of the others.

    Returns the first of those ratios.
    """
    print(f"\n{title}")
    medians = []
    for name, values in rates.items():
        spread = f"{min(values):,.0f} to {max(values):,.0f}"
        print(f"  {name:44} {statistics.median(values):12,.0f} {unit}  ({spread})")
    for name in list(rates)[:ours]:
        for peer in list(rates)[ours:]:
            ratios = [a / b for a, b in zip(rates[name], rates[peer], strict=True)]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            medians.append(statistics.median(ratios))
            print(f"  {f'{name} / {peer}':44} {medians[-1]:12.2f} times  ({spread})")
    return medians[0] if medians else None


def require(ratio, target):
    """End the program with a failure if the ratio is under its target."""
    verdict = "meets" if ratio >= target else "misses"
    print(f"\nThe target is {target:g} times, and {ratio:.2f} {verdict} it.")
    sys.exit(ratio < target)


def show_machine(*libraries):
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = ", ".join(f"{library} {version(library)}" for library in libraries)
    processor = named[1] if named else platform.processor()
    print(f"{processor}; Python {platform.python_version()}, {versions}")
