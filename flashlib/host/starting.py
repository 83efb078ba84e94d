"""`flashlib.start()`: what the first cell of every notebook runs."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import subprocess
import sys
from importlib import metadata

from flashlib.host import devices, shell, stack, system

GET_A_TPU = {
    "Colab": "Runtime > Change runtime type > v5e-1 TPU",
    "Kaggle": "Settings > Accelerator > TPU v5e-8",
}
RESTART = {"Colab": "Runtime > Restart session", "Kaggle": "Run > Restart & clear cell outputs"}
GET_A_NETWORK = "On Kaggle, switch on Settings > Internet, which needs a verified account."
SIMULATED_CHIPS = 8  # for lesson 13, which may share a workshop's notebook with any other
_NO_NETWORK = ("ConnectionError", "Connection refused", "Retrying", "from versions: none")
# With pip's own five retries, a runtime with no network would take minutes to say so.
_INSTALL = ("install", "--retries=1", "--timeout=20")
_replaced_while_loaded: set[str] = set()  # outlives the cell, so that running it again is no cure


class NotReady(RuntimeError):
    """The notebook cannot go on until the learner does something."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]  # IPython shows this in place of our frames


def start(models: bool = False) -> None:
    """Make this runtime ready for the lessons, and say which kind of figures will follow.

    On Colab and Kaggle this installs what is missing, so call it before anything imports JAX.
    Anywhere else it installs nothing. `models` says that the notebook needs Flax and the rest of
    that extra.
    """
    service = system.service()
    for name in system.garbled_variables():
        del os.environ[name]
    system.keep_libtpu_offline()
    shell.offer_the_command()
    if service:
        _install_what_is_missing(models)
        if _replaced_while_loaded:
            raise NotReady(
                f"The old {' and '.join(sorted(_replaced_while_loaded))} had already been loaded. "
                f"Restart ({RESTART[service]}), then run this cell again."
            )
    else:
        _name_what_is_missing(models)
    print(_what_is_attached(service))


def _name_what_is_missing(models: bool) -> None:
    if reasons := stack.why_no_jax():
        raise NotReady(" ".join(reasons))
    lacking, clash = stack.lacking(models), models and stack.clash_with_flax()
    if lacking or clash:
        causes = [f"This Python lacks {', '.join(lacking)}"] if lacking else []
        causes += [clash] if clash else []
        needs_jax = clash or any(map(_is_jax, lacking))
        jax = stack.whole_jax() if needs_jax else []
        wanted = " ".join(f'"{r}"' for r in [*jax, *itertools.filterfalse(_is_jax, lacking)])
        raise NotReady(
            f"{'. '.join(causes)}. Run this in a cell, restart the kernel, and run this cell "
            f"again:\n%pip install {wanted}"
        )
    if mismatches := stack.mismatches():
        print(f"{mismatches[0]}, so kernels may not compile; `!flashlib doctor` has the cure.")
    if stale := stack.stale_plugins():
        print(f"{stale[0]}, so JAX cannot use a GPU; `!flashlib doctor` has the cure.")


def _is_jax(requirement: str) -> bool:
    return requirement.startswith("jax>")


def _install_what_is_missing(models: bool) -> None:
    # Any other ipywidgets would not match the host's own front end.
    widgets = stack.installed("ipywidgets")
    lacking = [r for r in stack.lacking(models) if not (widgets and r.startswith("ipywidgets"))]
    needs_jax = bool(
        any(map(_is_jax, lacking)) or stack.mismatches() or (models and stack.clash_with_flax())
    )
    others = [*itertools.filterfalse(_is_jax, lacking)]
    missing = [requirement.partition(">")[0] for requirement in others]
    if needs_jax:
        missing.insert(0, f"jax {stack.matched_jax(sys.version_info[:2])['jax']}")
    if needs_jax or not stack.installed("libtpu"):
        missing.append("the TPU compiler")
    if stack.stale_plugins():
        missing.append("JAX's plugin for GPUs")
    if not missing:
        return
    what = ", ".join(missing)
    print(f"Installing {what}; allow a minute.", flush=True)
    before = _versions()
    _install(what, needs_jax, [*others, *([f"ipywidgets=={widgets}"] if widgets else [])])
    importlib.invalidate_caches()
    if stack.stale_plugins():
        _renew_the_plugins()
        importlib.invalidate_caches()
    changed = {name for name, _ in before.items() ^ _versions().items()}
    if changed & stack.REFERENCE.keys() or any(name.startswith("jax_cuda") for name in changed):
        changed.add("jax")  # which has read where these are, even if it has not opened them
    _replaced_while_loaded.update(changed & sys.modules.keys())


def _versions() -> dict[str, str]:
    found = reversed([*metadata.distributions()])  # so that the first on the path stands
    return {str(d.metadata["Name"]).lower().replace("-", "_"): d.version for d in found}


def _install(what: str, needs_jax: bool, others: list[str]) -> None:
    """With libtpu if that is wanted or, if pip cannot get it, without."""
    if needs_jax:
        alone, with_libtpu = stack.jax_requirements(False), stack.jax_requirements(True)
    else:  # pinned, or pip might move it for another package's sake
        alone = [f"jax=={stack.installed('jax')}"]
        with_libtpu = [] if stack.installed("libtpu") else [stack.libtpu_requirement()]
    if with_libtpu and _pip(*_INSTALL, *with_libtpu, *others).returncode == 0:
        return
    result = _pip(*_INSTALL, *alone, *others)
    if result.returncode:
        last_words = "\n".join(result.stderr.strip().splitlines()[-3:])
        if any(sign in result.stderr for sign in _NO_NETWORK):
            cause = f"There seems to be no network, so {what} cannot be installed."
        else:
            cause = f"pip could not install {what}. Is there a network?"
        raise NotReady(f"{cause} {GET_A_NETWORK} Then run this cell again.\npip said: {last_words}")
    importlib.invalidate_caches()
    if stack.is_libtpu_too_old():  # every Pallas kernel would fail with it
        _pip("uninstall", "--yes", "libtpu")
    if not stack.installed("libtpu"):
        print("pip could not install libtpu, the TPU compiler, so the lesson goes on without it.")


def _renew_the_plugins() -> None:
    """Apart from JAX, so that a failure costs only the GPU."""
    wanted = stack.plugin_requirements(stack.installed("jaxlib"))
    if _pip(*_INSTALL, *wanted).returncode:
        _pip("uninstall", "--yes", *stack.cuda_plugins())  # or JAX would go on trying to load them
        print(
            "pip could not install JAX's plugin for GPUs, so the lesson goes on without one. "
            f"To try again: %pip install {' '.join(wanted)}, then restart."
        )


def _pip(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "pip", *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def _what_is_attached(service: str | None) -> str:
    import jax

    with contextlib.suppress(RuntimeError):  # too late if JAX has already run something
        jax.config.update("jax_num_cpu_devices", SIMULATED_CHIPS)
    absence = "No TPU is attached"
    cure = f" To measure, choose {GET_A_TPU[service]}." if service else ""
    try:
        found, failure = jax.local_devices(), None
    except (RuntimeError, AssertionError) as error:  # it asserts if told of a GPU that is absent
        jax.config.update("jax_platforms", "cpu")
        found, failure = jax.local_devices(), str(error).partition("\n")[0][:200]
    devices.cpu_device()  # which the strict interpreter needs, and JAX_PLATFORMS=tpu leaves out
    if found[0].platform != "cpu":
        os.environ[devices.HOLDER] = str(os.getpid())
    elif chip := devices.unused_chip():
        absence, cure = f"JAX is not using this machine's {chip}", " `!flashlib doctor` says why."
        if failure:
            absence = f"The {chip} did not start ({failure})"
        if failure and chip == "TPU":
            cure = " Only one process can hold it: shut other notebooks down, and restart this one."
    if system.tpu_files() and not stack.installed("libtpu"):
        absence = "A TPU is attached, but JAX cannot use it without libtpu, which is not installed"
        cure = f' To use the chip: %pip install "{stack.libtpu_requirement()}", then restart.'

    attached = f"Attached: {len(found)} × {found[0].device_kind}"
    if found[0].platform == "tpu":
        return f"{attached}. Times will be measured on it, and memory compiled for it."
    how = "estimated for a v5e, and memory compiled for one"
    if not stack.has_compiler():
        how = (
            "estimated for a v5e. Memory comes from the recorded table of the compiler's answers, "
            "and is estimated for code that you change"
        )
    if found[0].platform == "cpu":
        return f"{absence}, so times will be {how}.{cure}"
    runs = "Plain JAX and flashlib.attention"
    return f"{attached}. {runs} will be measured on it; TPU kernels' times will be {how}."
