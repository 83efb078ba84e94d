"""The packages that the lessons need, and those that are installed."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from importlib import metadata

from flashlib.host import system

OLDEST_PYTHON = (3, 11)
REFERENCE = {"jax": "0.11.2", "jaxlib": "0.11.2", "libtpu": "0.0.48"}  # needs Python 3.12
OLDEST = {"jax": "0.10.2", "jaxlib": "0.10.2", "libtpu": "0.0.42"}
# What a notebook imports, or a command that it runs, with the oldest version that will do.
# A test holds pyproject.toml to it.
NEEDS = {
    "jax": OLDEST["jax"],
    "cloudpickle": "3",
    "ipywidgets": "7.7",
    "jaxtyping": "0.3",
    "matplotlib": "3.9",
    "numpy": "2",
    "platformdirs": "4",
    "psutil": "5.9",
    "pydantic": "2.7",
    "rich": "13",
    "tqdm": "4.66",
}
CUDAS = ("cuda12", "cuda13")


def installed(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def has_compiler() -> bool:
    """Whether figures can be compiled here. If not, they come from the recorded table."""
    is_wanted = os.environ.get("FLASHLIB_COMPILER") != "off"
    return is_wanted and importlib.util.find_spec("libtpu") is not None


def numbers(version: str) -> tuple[int, ...]:
    """(0, 0, 21, 1) for 0.0.21.1, and (3, 1) for 3.1rc2."""
    release = re.match(r"[\d.]*", version)
    return tuple(int(part) for part in release[0].split(".") if part) if release else ()


def lacking(models: bool = False) -> list[str]:
    """A requirement for each package that is missing or too old."""
    return [
        f"{name}>={oldest}"
        for name, oldest in (NEEDS | system.MODELS if models else NEEDS).items()
        if numbers(installed(name) or "") < numbers(oldest)
    ]


def clash_with_flax() -> str | None:
    """Why Flax could not be imported beside the installed jax, if it could not."""
    jax, flax = system.CLASHING["jax"], system.CLASHING["flax"]
    if installed("jax") == jax and numbers(installed("flax") or "") <= numbers(flax):
        return f"Flax cannot be imported with jax {jax}"
    return None


def matched_jax(python: tuple[int, ...]) -> dict[str, str]:
    return REFERENCE if python >= (3, 12) else OLDEST


def jax_requirements(with_libtpu: bool | None = None) -> list[str]:
    """Unless told, it asks for libtpu only where that is in use, since an index may refuse it."""
    if with_libtpu is None:
        with_libtpu = bool(installed("libtpu") or system.tpu_files())
    matched = matched_jax(sys.version_info[:2])
    if not (with_libtpu and system.can_have_libtpu()):
        return [f"jax=={matched['jax']}"]
    return [f"jax[tpu]=={matched['jax']}", f"libtpu=={matched['libtpu']}"]


def cuda_plugins() -> dict[str, str]:
    """The versions of those halves of JAX's plugins for NVIDIA GPUs that are installed."""
    names = [f"jax-{cuda}-{half}" for cuda in CUDAS for half in ("plugin", "pjrt")]
    return {name: version for name in names if (version := installed(name))}


def plugin_requirements() -> list[str]:
    """Without the extra `with-cuda`, by which pip could replace libraries that PyTorch pins."""
    return [f"{name}=={matched_jax(sys.version_info[:2])['jaxlib']}" for name in cuda_plugins()]


def whole_jax() -> list[str]:
    """Requirements for the matched JAX, and for all that is installed and must move with it."""
    return [*jax_requirements(), *plugin_requirements()]


def stale_plugins() -> list[str]:
    """A sentence for each plugin that the installed jaxlib refuses."""
    jaxlib = installed("jaxlib")
    return [
        f"jaxlib {jaxlib} does not go with {name} {version}"
        for name, version in cuda_plugins().items()
        if jaxlib and numbers(version) != numbers(jaxlib)
    ]


def why_no_jax() -> tuple[str, str] | None:
    """The cause and the cure, if JAX is lacking and pip could not install it."""
    oldest = numbers(OLDEST["jaxlib"])
    is_there = all(numbers(installed(name) or "") >= oldest for name in ("jax", "jaxlib"))
    return None if is_there else system.why_no_jaxlib()


def libtpu_requirement() -> str:
    """Pinned, or where libtpu is refused pip would try every older jax in turn."""
    return f"jax[tpu]=={installed('jax') or matched_jax(sys.version_info[:2])['jax']}"


def mismatches() -> list[str]:
    """Where jaxlib or libtpu is not what the installed jax itself asks for."""
    if not (jax := installed("jax")):
        return []
    asked = "\n".join(metadata.requires("jax") or [])
    found = []
    if (jaxlib := installed("jaxlib")) is None:
        found.append(f"jax {jax} has no jaxlib")
    elif line := re.search(r"^jaxlib([^;\n]*)$", asked, re.M):
        bounds = [numbers(bound)[:3] for bound in re.findall(r"\d[\d.]*", line[1])]
        if not min(bounds) <= numbers(jaxlib)[:3] <= max(bounds):
            found.append(f"jax {jax} does not go with jaxlib {jaxlib}")
    libtpu, wanted = installed("libtpu"), re.search(r"^libtpu ?==(\d+\.\d+\.\d+)", asked, re.M)
    if libtpu and wanted and numbers(libtpu)[:3] != numbers(wanted[1]):
        found.append(f"jax {jax} goes with libtpu {wanted[1]}, not {libtpu}")
    return found
