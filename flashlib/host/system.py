"""The machine that we are on. Imports nothing heavy, so it works where JAX is broken."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

_ADDRESS_LISTS = ("TPU_WORKER_HOSTNAMES", "TPU_WORKER_ADDRS")
# Without these, libtpu would ask a cloud metadata server for a TPU as soon as JAX loads it.
NO_TPU_SETTINGS = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
}
# The `models` extra, with the oldest version of each that will do.
MODELS = {
    "flax": "0.12.8",
    "huggingface_hub": "0.30",
    "optax": "0.2.8",
    "safetensors": "0.5",
    "tokenizers": "0.21",
}
# This jax drops a private name that Flax imports, up to this version of it at least.
CLASHING = {"jax": "0.12.2", "flax": "0.12.12"}
GO_TO_COLAB = """\
Take the course on Colab or Kaggle. These commands need no JAX; run them in a clone, and upload a
notebook from the folder for-colab (docs/setup.md has more):
  python3 -m venv .venv-export
  {bin}python -m pip install nbformat
  {bin}python -m flashlib export for-colab"""


@contextlib.contextmanager
def needing_models() -> Iterator[None]:
    """Round an import from the extra, so that a failure says how to install it."""
    try:
        yield
    except ImportError as error:
        wanted = " ".join(f'"{name}>={oldest}"' for name, oldest in MODELS.items())
        # The extra `tpu` keeps the two matched if jax has to move. Otherwise it would only
        # replace a libtpu that works.
        jaxes = [found.version for found in metadata.distributions(name="jax")]
        moves_libtpu = CLASHING["jax"] in jaxes and any(metadata.distributions(name="libtpu"))
        jax = "jax[tpu]" if moves_libtpu else "jax"
        cure = (
            "This needs the course's `models` extra, and a JAX that Flax can use: "
            f'pip install {wanted} "{jax}!={CLASHING["jax"]}"'
        )
        raise ImportError(f"{error}. {cure}") from error


def service() -> str | None:
    """The notebook service that we are on. Kaggle comes first: some of its images are Colab's."""
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:
        return "Kaggle"
    return "Colab" if "COLAB_RELEASE_TAG" in os.environ else None


def tpu_files() -> list[Path]:
    """The device files of any TPU, whether or not JAX can use it."""
    return [path for node in ("accel[0-9]*", "vfio/[0-9]*") for path in Path("/dev").glob(node)]


def gpu_files() -> list[Path]:
    """The device files of any NVIDIA GPU, whether or not JAX can use it."""
    return list(Path("/dev").glob("nvidia[0-9]*"))


def can_have_libtpu() -> bool:
    return sys.platform == "linux" and platform.machine() == "x86_64"


def why_no_jaxlib() -> tuple[str, str] | None:
    """The cause and the cure, if no current jaxlib is built for this Python."""
    # On Windows on Arm, platform.machine() may say ARM64 of an x64 Python too.
    if sysconfig.get_platform() == "win-arm64":
        return "There is no current jaxlib for Windows on Arm.", go_to_colab()
    if (platform.system(), platform.machine()) != ("Darwin", "x86_64"):
        return None
    if "ARM64" in platform.version():  # Rosetta hides the processor, but not the kernel's name
        return (
            "This Python runs as x86-64 under Rosetta, and there is no current jaxlib for that.",
            "Install a Python for Apple silicon (arm64), and run it from a terminal that does not "
            "use Rosetta; then remove .venv and install the course again. Or use Colab: see "
            "docs/setup.md.",
        )
    return "There is no current jaxlib for Intel Macs.", go_to_colab()


def go_to_colab() -> str:
    if platform.system() == "Windows":
        return GO_TO_COLAB.format(bin=".venv-export\\Scripts\\").replace("python3", "py")
    return GO_TO_COLAB.format(bin=".venv-export/bin/")


def garbled_variables() -> list[str]:
    """Kaggle may leave a warning's text where libtpu expects a list of addresses."""
    return [
        name for name in _ADDRESS_LISTS if not re.fullmatch(r"[\w.:,\[\]-]*", os.getenv(name, ""))
    ]


def keep_libtpu_offline() -> None:
    if not tpu_files():
        for name, value in NO_TPU_SETTINGS.items():
            os.environ.setdefault(name, value)


def cache_directory() -> Path:
    import platformdirs  # not at the top, since the first cell may have yet to install it

    return Path(os.environ.get("FLASHLIB_CACHE") or platformdirs.user_cache_dir("flashlib-course"))


def helper_environment() -> dict[str, str]:
    """For a child process: it finds this very package, and leaves the TPU to its parent."""
    # A host's TPU_ variables describe its real chips.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TPU_")}
    search_path = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
    own = {"PYTHONPATH": os.pathsep.join(search_path), "JAX_PLATFORMS": "cpu"}
    return {**inherited, **NO_TPU_SETTINGS, **own}
