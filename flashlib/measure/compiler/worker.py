"""Keeps the TPU compiler in a process of its own.

libtpu reads its dump flags once, as it loads, and they must never reach a process that uses a real
TPU. The compiler may also abort, which would take a notebook down with it.
"""

import atexit
import concurrent.futures
import contextlib
import pickle
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path

import cloudpickle

from flashlib.host import system
from flashlib.measure.compiler.report import Report
from flashlib.measure.compiler.timeline import SCHEDULE_PASS
from flashlib.measure.reading import Failure
from flashlib.measure.request import Request
from flashlib.measure.waiting import stopwatch

ATTEMPTS = 2


class Worker:
    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="flashlib-"))
        with (self.scratch / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "flashlib.measure.compiler.process",
                    str(self.scratch),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_environment(),
                cwd=self.scratch,
            )

    def exchange(self, message: object) -> Report | Exception:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        pickle.dump(message, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def close(self) -> str:
        """Stop the process, remove its files, and return its last words."""
        self.process.kill()
        self.process.wait()
        last_words = ""
        with contextlib.suppress(OSError):
            last_words = (self.scratch / "log").read_text(errors="replace")[-400:]
        shutil.rmtree(self.scratch, ignore_errors=True)
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()
        return last_words


def _environment() -> dict[str, str]:
    return system.helper_environment() | {
        "JAX_ENABLE_COMPILATION_CACHE": "false",  # a program from JAX's cache leaves no dump
        "TPU_LOG_DIR": "disabled",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        "LIBTPU_INIT_ARGS": "--xla_jf_dump_to=dumps --xla_jf_dump_llo_text=true "
        f"--xla_jf_dump_llo_pass_label_regex={SCHEDULE_PASS}|.*utilization",
    }


_worker: Worker | None = None
_one_at_a_time = threading.Lock()


@atexit.register
def stop() -> str:
    global _worker
    running, _worker = _worker, None
    return running.close() if running else ""


def ask(request: Request) -> Report:
    """The compiler's report. A worker that dies is replaced and asked again."""
    message = (_pickled(request), system.cache_directory().absolute(), sys.path)
    with _one_at_a_time:
        for _ in range(ATTEMPTS):
            try:
                reply = _exchange(message, f"compiling for {request.chip}")
            except (OSError, EOFError, pickle.UnpicklingError):
                last_words = stop()
                continue
            if isinstance(reply, Exception):
                raise reply
            return reply
    cause = "The compiler's process died twice on this program; smaller blocks need less memory."
    return Report(failure=Failure("unavailable", f"{cause} Its last words: {last_words}"))


def _exchange(message: object, activity: str) -> Report | Exception:
    global _worker
    _worker = _worker or Worker()
    with concurrent.futures.ThreadPoolExecutor(1) as pool, stopwatch(activity) as clock:
        reply = pool.submit(_worker.exchange, message)
        try:
            while not concurrent.futures.wait([reply], timeout=0.5).done:
                clock.update()
        except BaseException:  # such as the learner's interrupt
            stop()  # or the next request would get this one's reply
            raise
    return reply.result()


def _pickled(request: Request) -> bytes:
    """Send the learner's own modules by value: the worker would not see a later edit to them."""
    installed = (sys.prefix, sys.base_prefix, sysconfig.get_path("purelib"))
    own = [
        module
        for name, module in list(sys.modules.items())
        if (file := getattr(module, "__dict__", {}).get("__file__"))
        and name == module.__name__
        and name.split(".")[0] != "flashlib"
        and not file.startswith(installed)
        and "-packages" not in file
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(request)
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"the function cannot be sent to the compiler's process ({error}); "
            "let it use only its arguments, plain values and other functions"
        ) from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
