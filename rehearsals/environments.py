"""Fresh Python environments, away from the checkout, and notebooks run in them."""

import contextlib
import dataclasses
import json
import os
import subprocess
from pathlib import Path

import nbclient
import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from flashlib.classroom import claims
from flashlib.host import stack
from tools.find_python import exactly

ROOT = Path(__file__).parents[1]
LESSON = "06_pallas_attention.ipynb"
# Without libtpu in the environment that runs these, the package index is taken to refuse it.
CAN_GET_LIBTPU = bool(stack.installed("libtpu"))
# Each is run after lesson 06. Its kernel has figures, and from no package of the checkout's.
PRICED = f"""
import flashlib
reading = eight_heads(8192, 1024, 1024)
assert reading.vmem and reading.time and not reading.is_traced, reading
assert not flashlib.__file__.startswith({str(ROOT)!r})
"""
_NEW_KERNEL = """
kernel = functools.partial(pallas_attention, block_q=512, block_k=256)
reading = measure.estimate(kernel, *[shaped(2048, 128)] * 3)
assert reading.vmem and reading.time, reading
"""
COMPILED = f"{_NEW_KERNEL}assert not (reading.recorded or reading.is_traced), reading"
TRACED = f"{_NEW_KERNEL}assert reading.time.is_traced and not reading.time.is_bound, reading"


@dataclasses.dataclass
class Environment:
    home: Path
    variables: dict = dataclasses.field(default_factory=dict)

    @classmethod
    def create(cls, home, python, *requirements):
        subprocess.run([exactly(python), "-m", "venv", home / "env"], check=True)
        environment = cls(home)
        environment.pip("install", *requirements)
        return environment

    @property
    def python(self):
        return self.home / "env/bin/python"

    @property
    def environ(self):
        ours = ("PYTHONPATH", "JAX_", "TPU_", "FLASHLIB_", "VIRTUAL_ENV")
        inherited = {name: x for name, x in os.environ.items() if not name.startswith(ours)}
        return inherited | {
            "PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}",
            "FLASHLIB_CACHE": str(self.home / "cache"),
            "IPYTHONDIR": str(self.home / "ipython"),
            "TPU_SKIP_MDS_QUERY": "1",
            **claims.STRICT,
            **self.variables,
        }

    def run(self, *command):
        options = {"cwd": self.home, "env": self.environ, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, check=True, **options).stdout

    def pip(self, *arguments):
        return self.run(self.python, "-m", "pip", *arguments)

    def versions(self):
        return {p["name"]: p["version"] for p in json.loads(self.pip("list", "--format=json"))}

    @contextlib.contextmanager
    def kernel(self, folder, **variables):
        """Yields a function that runs cells in one kernel, and returns what they printed."""
        specs = self.home / "kernels"
        (specs / "rehearsal").mkdir(parents=True, exist_ok=True)
        argv = [str(self.python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        spec = {"argv": argv, "display_name": "rehearsal", "language": "python"}
        (specs / "rehearsal/kernel.json").write_text(json.dumps(spec))
        manager = AsyncKernelManager(
            kernel_name="rehearsal", kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(specs)])
        )
        notebook = nbformat.v4.new_notebook()
        client = nbclient.NotebookClient(notebook, km=manager, timeout=900)

        def run(*sources):
            cells = [nbformat.v4.new_code_cell(source) for source in sources]
            for cell in cells:
                notebook.cells.append(cell)
                client.execute_cell(cell, len(notebook.cells) - 1)
            return "".join(output.get("text", "") for cell in cells for output in cell.outputs)

        with client.setup_kernel(cwd=str(folder), env=self.environ | variables, cleanup_kc=True):
            yield run


def code(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def snapshot(destination):
    """A git repository of the checkout as it is now, committed or not."""
    git = ["git", f"--git-dir={destination}", f"--work-tree={ROOT}"]
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", destination], check=True)
    subprocess.run([*git, "add", "--all"], check=True)
    author = ["-c", "user.name=rehearsal", "-c", "user.email=rehearsal@localhost"]
    subprocess.run([*git, *author, "commit", "-qm", "A snapshot"], check=True)
    return destination.as_uri()
