"""Run the benchmarks and print one Markdown table of ratios."""

import argparse
import importlib
import platform
from pathlib import Path

NAMES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def quantity(value: float, unit: str) -> str:
    for scale, prefix in [(1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "µ")]:
        if value >= scale:
            return f"{value / scale:.3g} {prefix}{unit}"
    return f"{value * 1e9:.3g} n{unit}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(NAMES)}")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"no benchmark named {', '.join(sorted(unknown))}")
    print(f"Python {platform.python_version()} on {platform.machine()}\n")
    print("| Case | sqekit | Compared with | Its figure | Ratio | Target |\n|---|---|---|---|---|---|")
    for name in names:
        print(f"| **{name}** | | | | | |")
        for row in importlib.import_module(f"bench_{name}").measure():
            target = "" if row.at_most is None else f"≤ {row.at_most:.3g}{' **missed**' * row.missed}"
            ours, peer = quantity(row.ours, row.unit), quantity(row.peer, row.unit)
            print(
                f"| {row.name} | {ours} | {row.peer_name} | {peer} | {row.value:.3g} | {target} |", flush=True
            )


if __name__ == "__main__":
    main()
