"""Build the course as a static site, whose pages need no network."""

import argparse
from pathlib import Path

from tools.site import contents
from tools.site.building import build


def _lessons(text: str) -> list[str]:
    known = list(dict.fromkeys(map(contents.number, contents.taught())))
    numbers = {"all": known, "none": []}.get(text, [n.strip().zfill(2) for n in text.split(",")])
    if not text or not set(numbers) <= set(known):
        raise argparse.ArgumentTypeError(
            f"got {text!r}; pass all, none, extras, or lessons from {known[0]} to {known[-2]}, "
            "as in 03,05"
        )
    return numbers


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.site", description=__doc__)
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR", help="a new or empty folder, or an earlier site")
    add(
        "--frames",
        type=_lessons,
        default="all",
        metavar="LESSONS",
        help="whose widgets move: all (the default), none, or a list such as 03,05",
    )
    add("--no-solutions", action="store_true", help="leave out the solutions")
    options = parser.parse_args(arguments)
    problems = build(options.directory, options.frames, with_solutions=not options.no_solutions)
    print(f"Open {options.directory / 'index.html'} in a browser.")
    if problems:
        raise SystemExit("\n".join(["The site is built, but has these faults:", *problems]))


if __name__ == "__main__":
    main()
