"""What a function costs on a TPU, with or without one. docs/measuring.md has the API."""

from flashlib.host.stack import has_compiler
from flashlib.measure import published
from flashlib.measure.activity import Activity
from flashlib.measure.calls import shaped
from flashlib.measure.chips import CHIPS, COURSE_CHIPS, Chip, chip_of
from flashlib.measure.comparison.comparing import LENGTHS, Row, compare, price_version
from flashlib.measure.comparison.racing import MARGIN, crossover, fastest, is_ahead
from flashlib.measure.comparison.workload import Workload
from flashlib.measure.device.timing import accelerator, half_dtype, run
from flashlib.measure.estimating import estimate, operations, units_in_use
from flashlib.measure.jaxprs.equations import pallas_calls
from flashlib.measure.pricing import price
from flashlib.measure.reading import Failure, Quantity, Reading, Work, format_bytes, format_seconds
from flashlib.measure.tuning.result import Tuning
from flashlib.measure.tuning.search import tune

__all__ = [
    "CHIPS",
    "COURSE_CHIPS",
    "LENGTHS",
    "MARGIN",
    "Activity",
    "Chip",
    "Failure",
    "Quantity",
    "Reading",
    "Row",
    "Tuning",
    "Work",
    "Workload",
    "accelerator",
    "chip_of",
    "compare",
    "crossover",
    "estimate",
    "fastest",
    "format_bytes",
    "format_seconds",
    "half_dtype",
    "has_compiler",
    "is_ahead",
    "operations",
    "pallas_calls",
    "price",
    "price_version",
    "published",
    "run",
    "shaped",
    "tune",
    "units_in_use",
]
