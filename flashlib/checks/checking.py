"""`check`, `hint` and `keep_going`."""

import contextlib
import inspect
import sys
from collections.abc import Iterator

import jax
from threadpoolctl import threadpool_limits

from flashlib.checks import picture
from flashlib.checks.answer import Function
from flashlib.checks.catalogue import find_exercise
from flashlib.checks.lesson import Exercise
from flashlib.checks.verdict import CheckFailed, Diagnosis
from flashlib.host.devices import cpu_device

_hints_read: dict[str, int] = {}  # by exercise, the highest level


def check(name: str, fn: Function) -> None:
    """Print one line if `fn` answers the exercise; if not, raise CheckFailed with the diagnosis."""
    remark = examine(name, fn, draws=True)
    print(f"{name}: passed" + (f"; {remark}." if remark else "."))


def examine(name: str, fn: Function, draws: bool = False) -> str | None:
    """The remark to follow "passed", if any. `draws`: a notebook may be shown a picture."""
    exercise = find_exercise(name)
    if not callable(fn):
        raise TypeError(
            f"fn is a {type(fn).__name__}; pass the function itself, without calling it"
        )
    try:
        _check_signature(exercise, fn)
        # The models' products are small, and more threads would only spin beside XLA's.
        with _on_the_cpu(), threadpool_limits(1):
            return exercise.check(fn)
    except NotImplementedError:
        found = Diagnosis("not_attempted", hint=exercise.hints.nudge)
    except Diagnosis as error:
        found = error
    if draws and found.maps:
        picture.show(found.maps)
    level = min(_hints_read.get(name, 0) + 1, len(exercise.hints))
    # Raised out here, so that the traceback is the learner's and not the checker's.
    failure = found.as_failure(name, exercise.diagnoses, exercise.arguments, exercise.look, level)
    raise failure from found.__cause__


def hint(name: str, level: int = 1) -> None:
    """Print a hint: 1 a nudge, 2 the approach, 3 nearly the code."""
    hints = find_exercise(name).hints
    if level not in (1, 2, 3):
        raise ValueError(
            f"level={level!r}; pass 1 for a nudge, 2 for the approach or 3 for nearly the code"
        )
    _hints_read[name] = max(_hints_read.get(name, 0), int(level))
    print(hints[int(level) - 1])


@contextlib.contextmanager
def keep_going() -> Iterator[None]:
    """If a check in this block fails, print its diagnosis and skip the rest of the block.

    A workshop's notebook uses it so that "Run all" gets past the exercises that are still to do.
    """
    try:
        yield
    except CheckFailed as failure:
        if failure.mistakes == ("not_attempted",):  # with no hint, which nobody has asked for yet
            print(str(failure).partition("\n")[0])
        else:
            print("".join(failure._render_traceback_()), file=sys.stderr)


def _check_signature(exercise: Exercise, fn: Function) -> None:
    positional = [name for name in exercise.arguments if name != "interpret"]
    keywords = dict.fromkeys(set(exercise.arguments) - set(positional))
    try:
        inspect.signature(fn).bind(*positional, **keywords)
    except TypeError:
        call = ", ".join([*positional, *(f"{name}=..." for name in keywords)])
        raise Diagnosis("wrong_signature", call=f"{exercise.name}({call})") from None
    except ValueError:  # a callable with no signature to read
        return


@contextlib.contextmanager
def _on_the_cpu() -> Iterator[None]:
    """The verdict must depend on neither the machine nor the learner's settings.

    A TPU multiplies f32 less exactly, and cannot run the strict interpreter. Asking it for the
    "highest" precision is no way out, since Mosaic refuses that of a bf16 kernel.
    """
    with jax.set_mesh(None), jax.default_device(cpu_device()), jax.default_matmul_precision(None):
        yield
