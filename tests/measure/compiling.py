import functools

import pytest

from flashlib import measure
from flashlib.measure import estimating
from flashlib.measure.compiler import recorded
from flashlib.measure.jaxprs import lowering
from tools.not_run_plugin import NEEDS_LIBTPU

needs_compiler = pytest.mark.skipif(not measure.has_compiler(), reason=NEEDS_LIBTPU)
on_the_reference_stack = pytest.mark.skipif(
    not recorded.can_key_programs(), reason=f"needs jax {recorded.KEYED_WITH_JAX}"
)
# Live or recorded. A test of either must not pass by falling back on the trace.
by_compiler = functools.partial(measure.estimate, using="compiler")


def request_for(fn, *args, chip="v5e", vmem_mib=None, chips=1):
    return estimating._split(estimating.request_for(fn, args, chip, vmem_mib), chips, 1)


def assert_lowers(fn, *args, kernels=None, chips=1):
    """For v5e and v6e, as Pallas kernels. Mosaic's own passes, and VMEM, may still refuse them."""
    for chip in ("v5e", "v6e"):
        lowered = lowering.lower(request_for(fn, *args, chip=chip, chips=chips)).lowered
        found = lowered.as_text().count("@tpu_custom_call")
        assert found == kernels if kernels else found, chip
