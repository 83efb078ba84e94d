"""`check` and `hint`, and the list of exercises."""

import contextlib
import dataclasses
import difflib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax

from flashlib.checks import (
    backward_exercises,
    decode_exercises,
    forward_exercises,
    mask_exercises,
    model_exercises,
    pallas_exercises,
    precision_exercises,
    prediction_exercises,
    ring_exercises,
    tuning_exercises,
)
from flashlib.checks.verdict import CheckFailed, diagnosis, texts
from flashlib.host.devices import cpu_device

_MODULES = (
    backward_exercises,
    decode_exercises,
    forward_exercises,
    mask_exercises,
    model_exercises,
    pallas_exercises,
    precision_exercises,
    prediction_exercises,
    ring_exercises,
    tuning_exercises,
)


@dataclasses.dataclass(frozen=True)
class Exercise:
    name: str
    lesson: str
    arguments: list[str]
    hints: list[str]

    def examine(self, fn: Callable[..., Any]) -> str | None:
        """Each exercise has a function of its own name that raises, or returns a remark."""
        (module,) = (module for module in _MODULES if hasattr(module, self.name))
        return getattr(module, self.name)(fn)


EXERCISES = {name: Exercise(name, **fields) for name, fields in texts("exercises").items()}


def find(name: str) -> Exercise:
    if not isinstance(name, str):
        raise TypeError(
            f"name is a {type(name).__name__}; pass the exercise's name first, as a string"
        )
    if name not in EXERCISES:
        nearest = difflib.get_close_matches(name, EXERCISES, n=3, cutoff=0)
        raise ValueError(f"there is no exercise {name!r}; the nearest are {', '.join(nearest)}")
    return EXERCISES[name]


def check(name: str, fn: Callable[..., Any]) -> None:
    """Print one line if `fn` answers the exercise; if not, raise CheckFailed with the diagnosis."""
    remark = examine(name, fn)
    print(f"{name}: passed" + (f"; {remark}." if remark else "."))


def examine(name: str, fn: Callable[..., Any]) -> str | None:
    exercise = find(name)
    if not callable(fn):
        raise TypeError(
            f"fn is a {type(fn).__name__}; pass the function itself, without calling it"
        )
    try:
        _check_signature(exercise, fn)
        with _on_the_cpu():
            return exercise.examine(fn)
    except NotImplementedError:
        failure, cause = diagnosis("not_attempted", hint=exercise.hints[0]), None
    except CheckFailed as error:
        failure, cause = error, error.__cause__
    # Raised afresh, so that the traceback is the learner's and not the checker's.
    raise CheckFailed(f"{name}: {failure}", failure.mistakes) from cause


def hint(name: str, level: int = 1) -> None:
    """Print a hint: 1 a nudge, 2 the approach, 3 nearly the code."""
    hints = find(name).hints
    if level not in (1, 2, 3):
        raise ValueError(
            f"level={level!r}; pass 1 for a nudge, 2 for the approach or 3 for nearly the code"
        )
    print(hints[int(level) - 1].strip())


def _check_signature(exercise: Exercise, fn: Callable[..., Any]) -> None:
    positional = [name for name in exercise.arguments if name != "interpret"]
    keywords = dict.fromkeys(set(exercise.arguments) - set(positional))
    try:
        inspect.signature(fn).bind(*positional, **keywords)
    except TypeError:
        call = ", ".join([*positional, *(f"{name}=..." for name in keywords)])
        raise diagnosis("wrong_signature", call=f"{exercise.name}({call})") from None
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
