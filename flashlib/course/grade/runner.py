"""The process that runs one notebook. Before each step, it notes the step's name in a log."""

import json
import os
import sys
from pathlib import Path

import flashlib.checks
from flashlib.checks.catalogue import lessons
from flashlib.course.grade import watchdog
from flashlib.course.grade.cpu import start_jax
from flashlib.course.grade.lesson_code import learners_work
from flashlib.course.grade.magics import start_shell
from flashlib.course.grade.notebook_run import NotebookRun
from flashlib.course.grade.submission import SavedCell
from flashlib.course.grade.throwaway import move_into

# What the exercises' first cells import, so that a deleted or moved one costs nothing.
LIBRARIES = """
import functools, math, statistics
import flashlib, jax, jax.numpy as jnp, numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
"""


def run_job(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_bytes())
    move_into(folder)
    settle = start_jax()
    shell = start_shell(folder)
    shell.ex("\n".join([LIBRARIES, *(line for lesson in lessons() for line in lesson.imports)]))
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # only a failure to start is worth keeping
    with (folder / "log.jsonl").open("w", encoding="utf-8") as log:

        def note(kind: str, value: object) -> None:
            print(json.dumps([kind, value]), file=log, flush=True)

        notebook = NotebookRun(shell, job["assigned"], job["stopped"], note, settle)
        for module in (flashlib, flashlib.checks):
            vars(module)["check"] = notebook.check
        vars(flashlib)["start"] = lambda *_, **__: None  # it might install things
        note("step", "reading")
        saved = [SavedCell(*cell) for cell in job["cells"]]
        notebook.run(learners_work(saved, lambda text: note("remark", text)))
        note("finished", True)


if __name__ == "__main__":
    watchdog.start(job_folder := Path(sys.argv[1]))
    run_job(job_folder)
    os._exit(0)  # or Python would wait for the notebook's threads, and for JAX to shut down
