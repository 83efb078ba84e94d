import os
import shutil
from importlib import metadata

import pytest

from flashlib.host import stack, system

LIBTPU_OF_JAX = {
    "0.7.2": "0.0.23",
    "0.10.2": "0.0.42",
    "0.11.1": "0.0.46",
    "0.11.2": "0.0.48",
    "0.12.2": "0.0.55",
}


class Machine:
    """A folder of packages' metadata, which stands for all that is installed."""

    def __init__(self, folder):
        self.folder = folder

    def install(self, **versions):
        for name, version in versions.items():
            info = self.folder / f"{name.replace('-', '_')}.dist-info"
            shutil.rmtree(info, ignore_errors=True)
            if version is None:
                continue
            lines = [f"Name: {name}", f"Version: {version}"]
            if name == "jax":
                lines += [f"Requires-Dist: jaxlib<={version},>={version}"]
                lines += [f'Requires-Dist: libtpu=={LIBTPU_OF_JAX[version]}.*; extra == "tpu"']
            info.mkdir()
            (info / "METADATA").write_text("\n".join(lines))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A prepared Linux machine with no TPU."""
    import flashlib.measure  # noqa: F401  while its packages can still be found

    machine = Machine(tmp_path)
    machine.install(**stack.NEEDS | stack.REFERENCE)
    discover = metadata.Distribution.discover
    monkeypatch.setattr(
        metadata.Distribution, "discover", lambda **k: discover(path=[str(tmp_path)], **k)
    )
    monkeypatch.setattr(stack, "matched_jax", lambda _: stack.REFERENCE)
    monkeypatch.setattr(system, "tpu_files", list)
    monkeypatch.setattr(system, "gpu_files", list)
    monkeypatch.setattr(system, "can_have_libtpu", lambda: True)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    for name in ("COLAB_RELEASE_TAG", "KAGGLE_KERNEL_RUN_TYPE", "FLASHLIB_COMPILER"):
        os.environ.pop(name, None)
    return machine


@pytest.fixture
def tpu(machine, tmp_path, monkeypatch):
    """A file that stands for the chip's."""
    (chip := tmp_path / "accel0").touch()
    monkeypatch.setattr(system, "tpu_files", lambda: [chip.resolve()])
    del os.environ["JAX_PLATFORMS"]
    return chip


@pytest.fixture
def gpu(machine, monkeypatch):
    machine.install(**dict.fromkeys(["jax-cuda12-plugin", "jax-cuda12-pjrt"], "0.11.2"))
    monkeypatch.setattr(system, "gpu_files", lambda: ["a card"])
    del os.environ["JAX_PLATFORMS"]
