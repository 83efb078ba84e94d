"""Reports kept on disk between runs. A damaged or read-only cache costs only time."""

import contextlib
import functools
import hashlib
import json
from importlib import metadata
from pathlib import Path

from flashlib.host.writing import write_whole
from flashlib.measure.compiler.report import Report


def name_for(*parts: object) -> str:
    """A name for the report on a program, which changes with the compiler and with the meter."""
    return _digest(repr([*parts, _versions()]))


def load_report(folder: Path, name: str) -> Report | None:
    try:
        checksum, text = (folder / name).read_text(encoding="utf-8").split("\n", 1)
    except (OSError, ValueError):
        return None
    return Report.from_json(json.loads(text)) if checksum == _digest(text) else None


def save_report(folder: Path, name: str, report: Report) -> None:
    text = json.dumps(report.to_json())
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / name, f"{_digest(text)}\n{text}".encode(), replace=True)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@functools.cache
def _versions() -> list[str]:
    meter = sorted(Path(__file__).parents[1].rglob("*.py"))
    sources = [path.read_text(encoding="utf-8") for path in meter]
    return [*map(metadata.version, ("jax", "jaxlib", "libtpu")), _digest("".join(sources))]
