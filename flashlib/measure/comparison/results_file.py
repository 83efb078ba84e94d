"""The results file: what one machine measured or estimated, to be read on any other."""

import dataclasses
import itertools
import json
import math
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import flashlib
from flashlib.host import stack
from flashlib.host.writing import write_whole
from flashlib.measure.comparison.comparing import Row
from flashlib.measure.comparison.correctness import SAMPLE, ValueCheck, verify_versions
from flashlib.measure.device.timing import accelerator, half_dtype
from flashlib.measure.reading import Quantity

FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Results:
    format: int
    chip: str  # the device that measured, or else the chip that was estimated
    versions: dict[str, str]
    rows: list[Row]
    values: list[ValueCheck]

    def to_json(self) -> bytes:
        return json.dumps(self, default=vars, indent=1).encode()


def gather(rows: Sequence[Row]) -> Results:
    """With a device attached, this also checks the values of every version that ran on it."""
    if not rows:
        raise ValueError("there are no rows to save; pass those that measure.compare returns")
    device = accelerator()
    ran = [row.version for row in rows if device and row.reading.device == device.device_kind]
    chip = device.device_kind if device and ran else rows[0].reading.device
    sample = dataclasses.replace(SAMPLE, dtype=half_dtype())
    values = verify_versions(list(dict.fromkeys(ran)), sample) if ran else []
    return Results(FORMAT, chip, versions_here(), list(rows), values)


def versions_here() -> dict[str, str]:
    versions = {"flashlib-course": flashlib.__version__, "python": platform.python_version()}
    return versions | {name: found for name in stack.REFERENCE if (found := stack.installed(name))}


def save_results(rows: Sequence[Row], path: str | Path = "flashlib-results.json") -> Path:
    """Save rows for `flashlib compare --load`. If the name is taken, a number is added to it."""
    results = gather(rows)
    troubled = [check for check in results.values if not check.is_right]
    for check in troubled:
        mask = "causal" if check.is_causal else "unmasked"
        print(f"The values of {check.version}, {mask}: {check.verdict}")
    if results.values and not troubled:
        print(f"Every version's values were right on {results.chip} (measured).")
    return write_results(results, Path(path))


def write_results(results: Results, path: Path) -> Path:
    return write_beside(path, results.to_json())


def write_beside(path: Path, content: bytes) -> Path:
    return next(name for name in numbered_names(path) if write_whole(name, content))


def numbered_names(path: Path) -> Iterator[Path]:
    """`path`, and then the names to try if it is taken."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2))


def load_results(path: Path) -> Results:
    import pydantic  # only here, since a notebook that saves results need not have it

    cure = "ask for the file again, as `flashlib compare --json` or lesson 08 wrote it"
    try:
        # From bytes, json finds the encoding and any BOM.
        content = json.loads(path.read_bytes(), object_hook=_updated)
    except OSError as error:
        raise OSError(f"{path} cannot be read ({error.strerror})") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not JSON ({error}); {cure}") from error
    found = content.get("format") if isinstance(content, dict) else None
    if not isinstance(found, int) or found < 1:
        raise ValueError(f"{path} is not a results file, since it has no format number; {cure}")
    if found > FORMAT:
        raise ValueError(
            f"{path} is in format {found}, from a newer flashlib; this one reads up to {FORMAT}. "
            "Update flashlib-course"
        )
    try:
        results = pydantic.TypeAdapter(Results).validate_json(json.dumps(content), strict=True)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ValueError(f"{path} is damaged at {place} ({first['msg']}); {cure}") from error
    if not results.rows or not all(map(_is_possible, results.rows)):
        raise ValueError(f"{path} is damaged: it has no rows, or an impossible figure; {cure}")
    return results


def _updated(fields: dict[str, Any]) -> dict[str, Any]:
    """An older file may mark a reading's `flops` as a bound, which only a note can now say."""
    if fields.pop("are_flops_a_bound", False) and fields.get("flops"):
        fields["note"] = f"{fields.get('note', '')} Its FLOPs are ≥ {fields.pop('flops')}.".strip()
    return fields


def _is_possible(row: Row) -> bool:
    readings = list(filter(None, (row.reading, row.reading.estimate)))
    if not all(0 <= (reading.flops or 0) < math.inf for reading in readings):
        return False
    figures = [x for reading in readings for x in vars(reading).values() if isinstance(x, Quantity)]
    return all(0 <= x.value < math.inf and (x.value or x.unit == "bytes") for x in figures)
