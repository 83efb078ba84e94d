"""The process that runs one notebook.

Before each step it notes the step's name in a log. If the step never ends, the supervisor stops
this process and starts another, which skips that step.
"""

import json
import os
import sys
from pathlib import Path

import flashlib.checks
from flashlib.checks.catalogue import lessons
from flashlib.course.grade import watchdog
from flashlib.course.grade.attempts import Mark
from flashlib.course.grade.lesson_code import learners_work
from flashlib.course.grade.magics import start_shell
from flashlib.course.grade.replay import EarlierRuns, NotebookRun
from flashlib.course.grade.submission import SavedCell

# What the exercises' first cells import, so that a deleted or moved one costs nothing.
LIBRARIES = """
import functools, math, statistics
import flashlib, jax, jax.numpy as jnp, numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
"""


def run_job(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    cells, remarks = learners_work([SavedCell(*cell) for cell in job["cells"]])
    shell = start_shell(Path.cwd())
    shell.ex("\n".join([LIBRARIES, *(line for lesson in lessons() for line in lesson.imports)]))
    marks = {step: Mark(*fields) for step, fields in job["marks"].items()}
    with (folder / "log.jsonl").open("w", encoding="utf-8") as log:

        def note(**entry: object) -> None:
            print(json.dumps(entry), file=log, flush=True)

        notebook = NotebookRun(shell, job["assigned"], EarlierRuns(job["stopped"], marks), note)
        for module in (flashlib, flashlib.checks):
            vars(module)["check"] = notebook.check
        vars(flashlib)["start"] = lambda *_, **__: None  # it might install things
        notebook.run(cells)
        for name in job["assigned"]:
            notebook.report(name)
        note(remarks=remarks)


if __name__ == "__main__":
    watchdog.start(job_folder := Path(sys.argv[1]))
    run_job(job_folder)
    os._exit(0)  # or Python would wait for the notebook's threads, and for JAX to shut down
