"""The packages that the lessons need, and those that are installed."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib import metadata

from flashlib.host import system

OLDEST_PYTHON = (3, 11)
REFERENCE = {"jax": "0.11.2", "jaxlib": "0.11.2", "libtpu": "0.0.48"}  # needs Python 3.12
OLDEST = {"jax": "0.10.2", "jaxlib": "0.10.2", "libtpu": "0.0.42"}
# By jax, the oldest libtpu that its Pallas takes, where that is older than the one it asks for.
OLDEST_LIBTPU = {"0.11.2": "0.0.46"}
# What a notebook imports, or a command that it runs, with the oldest version that will do.
# A test holds pyproject.toml to it.
NEEDS = {
    "jax": OLDEST["jax"],
    "cloudpickle": "3",
    "ipywidgets": "7.7",
    "jaxtyping": "0.3",
    "matplotlib": "3.9",
    "numpy": "2",
    "packaging": "22",
    "platformdirs": "4",
    "psutil": "5.9",
    "pydantic": "2.7",
    "rich": "13",
    "threadpoolctl": "3",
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


def satisfies(name: str, specifier: str) -> bool:
    """Whether the package is installed, in a version such as ">=2". A pre-release of one will do.

    The doctor must run where `packaging` is missing too. Any version then passes, and `lacking`
    asks for `packaging` itself.
    """
    version = installed(name)
    if not (version and installed("packaging")):
        return bool(version)
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    allowed = SpecifierSet(specifier, prereleases=True)
    return version in allowed or Version(version).base_version in allowed


def lacking(models: bool = False) -> list[str]:
    """A requirement for each package that is missing or too old."""
    return [
        f"{name}>={oldest}"
        for name, oldest in (NEEDS | system.MODELS if models else NEEDS).items()
        if not satisfies(name, f">={oldest}")
    ]


def clash_with_flax() -> str | None:
    """Why Flax could not be imported beside the installed jax, if it could not."""
    jax, flax = system.CLASHING["jax"], system.CLASHING["flax"]
    if installed("jax") == jax and not satisfies("flax", f">{flax}"):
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


def plugin_requirements(jaxlib: str | None) -> list[str]:
    """Without the extra `with-cuda`, by which pip could replace libraries that PyTorch pins."""
    return [f"{name}=={jaxlib}" for name in cuda_plugins()]


def whole_jax() -> list[str]:
    """Requirements for the matched JAX, and for all that is installed and must move with it."""
    return [*jax_requirements(), *plugin_requirements(matched_jax(sys.version_info[:2])["jaxlib"])]


def stale_plugins() -> list[str]:
    """A sentence for each plugin that the installed jaxlib refuses."""
    jaxlib = installed("jaxlib")
    return [
        f"jaxlib {jaxlib} does not go with {name} {version}"
        for name, version in cuda_plugins().items()
        if jaxlib and not satisfies(name, f"=={jaxlib}")
    ]


def why_no_jax() -> tuple[str, str] | None:
    """The cause and the cure, if JAX is lacking and pip could not install it."""
    is_there = all(satisfies(name, f">={OLDEST[name]}") for name in ("jax", "jaxlib"))
    return None if is_there else system.why_no_jaxlib()


def libtpu_requirement() -> str:
    """Pinned, or where libtpu is refused pip would try every older jax in turn."""
    return f"jax[tpu]=={installed('jax') or matched_jax(sys.version_info[:2])['jax']}"


def mismatches() -> list[str]:
    """Where jaxlib is not what the installed jax asks for, or libtpu is too old for it."""
    if not (jax := installed("jax")):
        return []
    wanted, found = _what_jax_requires(), []
    if not (jaxlib := installed("jaxlib")):
        found.append(f"jax {jax} has no jaxlib")
    elif not satisfies("jaxlib", wanted.get("jaxlib", "")):
        found.append(f"jax {jax} does not go with jaxlib {jaxlib}")
    if is_libtpu_too_old():
        found.append(f"jax {jax} goes with libtpu {_libtpu_of_jax()}, not {installed('libtpu')}")
    return found


def is_libtpu_too_old() -> bool:
    """JAX refuses only an old one. Colab ships a newer libtpu than its jax asks for."""
    if not ((jax := installed("jax")) and installed("libtpu")):
        return False
    oldest = OLDEST_LIBTPU.get(jax) or _libtpu_of_jax()
    return bool(oldest) and not satisfies("libtpu", f">={oldest}")


def _libtpu_of_jax() -> str:
    return _what_jax_requires().get("libtpu", "").removeprefix("==").removesuffix(".*")


def _what_jax_requires() -> dict[str, str]:
    """A specifier for each package. Its extras ask for jaxlib again, so the first stands."""
    if not installed("packaging"):
        return {}
    from packaging.requirements import Requirement

    requirements = map(Requirement, reversed(metadata.requires("jax") or []))
    return {requirement.name: str(requirement.specifier) for requirement in requirements}
