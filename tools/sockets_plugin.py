"""Jupyter kernels listen on socket files, not on TCP ports. Also a pytest plugin that asks for it.

jupyter_client picks free ports and closes them, and the kernel binds them a second later. If
another process has taken one meanwhile, the kernel dies, or hangs until it "didn't respond".
"""

import atexit
import functools
import shutil
import tempfile

import zmq
from jupyter_client.manager import KernelManager


def new_address() -> dict[str, str]:
    """Settings for one KernelManager. The path is short, since a socket's holds only 103 bytes."""
    if not zmq.has("ipc"):  # as on Windows
        return {}
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return {"transport": "ipc", "ip": f"{folder}/kernel"}


@functools.cache
def use_socket_files() -> None:
    """For every later kernel of this process. nbval has no setting for it, hence the patch."""
    original = KernelManager.__init__

    def with_an_address(self: KernelManager, *args: object, **settings: object) -> None:
        original(self, *args, **new_address() | settings)

    KernelManager.__init__ = with_an_address  # type: ignore[method-assign]


def pytest_configure() -> None:
    use_socket_files()
