"""What the lessons need beside the algorithm: examples, tables, figures and widgets."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flashlib.classroom import figures
    from flashlib.classroom.claims import claim
    from flashlib.classroom.examples import agree, random_head
    from flashlib.classroom.inspecting.widget import xray
    from flashlib.classroom.interpreting import strictly
    from flashlib.classroom.results.files import save_results
    from flashlib.classroom.results.sweeping import run_sweep
    from flashlib.classroom.scoring import scoreboard
    from flashlib.classroom.tables import Table, comparison_table, listing, steps_of
    from flashlib.classroom.widgets import explore

__all__ = [
    "Table",
    "agree",
    "claim",
    "comparison_table",
    "explore",
    "figures",
    "listing",
    "random_head",
    "run_sweep",
    "save_results",
    "scoreboard",
    "steps_of",
    "strictly",
    "xray",
]
_HOMES = {
    "claims": ("claim",),
    "examples": ("agree", "random_head"),
    "inspecting.widget": ("xray",),
    "interpreting": ("strictly",),
    "results.files": ("save_results",),
    "results.sweeping": ("run_sweep",),
    "scoring": ("scoreboard",),
    "tables": ("Table", "comparison_table", "listing", "steps_of"),
    "widgets": ("explore",),
}


def __getattr__(name: str) -> Any:
    """Import on first use: the set-up and the doctor live here, and must run without JAX."""
    if name == "figures":
        return importlib.import_module(f"{__name__}.figures")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
