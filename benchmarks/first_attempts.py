"""Mark answers that were written with no sight of the checks, and count how the checks did.

    python -m benchmarks.first_attempts [--read] [FILE...]

Whether a diagnosis is true takes a reader: --read prints each slip beside what it was told.
"""

import argparse
import collections
import textwrap
import tomllib
from pathlib import Path
from typing import Any

from flashlib.checks.checking import examine
from flashlib.checks.verdict import CheckFailed
from tools import answers

FOLDER = Path(__file__).with_name("attempts")
FAULTS = ("wrong but passed", "right but refused")


def outcome_of(attempt: dict[str, Any]) -> tuple[str, str]:
    """How the check did, and what it said."""
    name = attempt["exercise"]
    try:
        examine(name, answers.define(name, attempt["code"]))
    except CheckFailed as failure:
        wrong = "wrong, with no name" if failure.mistakes == ("unnamed",) else "wrong and named"
        return "right but refused" if attempt["is_right"] else wrong, str(failure)
    return "right and passed" if attempt["is_right"] else "wrong but passed", f"{name}: passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(FOLDER.glob("*.toml")))
    parser.add_argument("--read", action="store_true")
    options, faults = parser.parse_args(), 0
    for path in options.files:
        counts: collections.Counter[str] = collections.Counter()
        for attempt in tomllib.loads(path.read_text(encoding="utf-8"))["attempt"]:
            outcome, said = outcome_of(attempt)
            counts[outcome] += 1
            if options.read or outcome in FAULTS:
                print(f"{outcome}: {attempt['slip']}\n{textwrap.indent(said, '    ')}", flush=True)
        summary = "; ".join(f"{n} {outcome}" for outcome, n in sorted(counts.items()))
        print(f"{path.name}, {counts.total()} attempts: {summary}", flush=True)
        faults += sum(counts[fault] for fault in FAULTS)
    return int(faults > 0)


if __name__ == "__main__":
    raise SystemExit(main())
