"""FlashAttention for TPUs: the code behind the course, and `attention`, the kernel it ends in."""

import importlib
from typing import TYPE_CHECKING, Any

from flashlib.host import system

if TYPE_CHECKING:
    from flashlib.api import attention
    from flashlib.checks import CheckFailed, check, hint, keep_going
    from flashlib.host.starting import start
    from flashlib.ring_api import ring_attention

__all__ = ["CheckFailed", "attention", "check", "hint", "keep_going", "ring_attention", "start"]
__version__ = "0.2.0"
_HOMES = {"attention": "api", "ring_attention": "ring_api", "start": "host.starting"}

system.keep_libtpu_offline()


def __getattr__(name: str) -> Any:
    """Import JAX on first use, so that a program can still install or configure it."""
    if name in ("nn", "variants"):
        return importlib.import_module(f"flashlib.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'flashlib' has no attribute {name!r}")
    home = _HOMES.get(name, "checks")
    try:
        return getattr(importlib.import_module(f"flashlib.{home}"), name)
    except ImportError as error:
        if reasons := system.why_no_jaxlib():
            raise ImportError(f"{error}. {' '.join(reasons)}") from error
        raise
