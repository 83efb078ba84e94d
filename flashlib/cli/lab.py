"""`flashlib lab`: opens the learner's copy of the course in JupyterLab."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from flashlib.course import contents, upgrade
from flashlib.host import stack

HEADINGS = {
    upgrade.Status.REFRESHED: "Brought up to date, since you had not changed them:",
    upgrade.Status.CHANGED: (
        "Left alone, since they may hold your work. You have had the newest version of each; "
        "to get it again, rename yours and run this again:"
    ),
    upgrade.Status.BESIDE: (
        "Some files may hold your work, so they are left alone, and the course's versions are "
        "beside them. Work in either, or rename the new one to take the place of yours:"
    ),
}


def add_copy_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory",
        nargs="?",
        type=Path,
        default=Path("my-course"),
        metavar="DIR",
        help="where your copy lives (default: my-course)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_copy_argument(parser)
    add = parser.add_argument
    add("--copy-only", action="store_true", help="do not open it")
    add("--ip", default="127.0.0.1", help="the address to listen on (default: this machine only)")


def run(options: argparse.Namespace) -> int:
    """Copy the course, or update the files that you have not changed, and open it in JupyterLab."""
    if not options.copy_only and (reasons := stack.why_no_jax()):
        raise OSError(" ".join(reasons))
    statuses = upgrade.update(contents.notebooks() | contents.pages(), options.directory)
    count = list(statuses.values()).count
    written = count(upgrade.Status.WRITTEN) + count(upgrade.Status.BESIDE)
    print(tally(options.directory, written, count(upgrade.Status.CURRENT)))
    for status, heading in HEADINGS.items():
        if paths := [f"  {path}" for path in statuses if statuses[path] is status]:
            print(heading, *paths, sep="\n")
    return 0 if options.copy_only else serve(options.directory, options.ip)


def tally(directory: Path, written: int, same: int) -> str:
    summary = f"Wrote {written} {'file' if written == 1 else 'files'} into {directory}."
    if same:
        summary += f" Left alone {same} that {'is' if same == 1 else 'are'} up to date."
    return summary


def serve(directory: Path, ip: str) -> int:
    """Jupyter's token stays on, whatever the address."""
    options = [f"--ip={ip}", f"--LabApp.default_url=/lab/tree/{contents.FIRST_LESSON}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--allow-root")  # as in a container, where Jupyter would refuse
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=directory) as server:
        while server.returncode is None:
            try:
                server.wait()
            except KeyboardInterrupt:  # Jupyter hears it too, and asks before it stops
                continue
    return server.returncode
