"""Counts the kernels of a program that is lowered for one chip."""

from flashlib.measure.jaxprs import lowering
from tests.measure.compiling import request_for


def kernels_on(chip, fn, *args, chips=1):
    lowered = lowering.lower(request_for(fn, *args, chip=chip, chips=chips)).lowered
    return lowered.as_text().count("@tpu_custom_call")
