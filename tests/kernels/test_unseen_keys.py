"""A key that no query sees may hold NaN, as the unfilled slots of a cache do."""

import numpy as np
import pytest

from flashlib.kernels.few_queries import MOST_QUERIES
from tests.cases import Case, with_nan_unless

pytestmark = pytest.mark.usefixtures("small_chip", "strict_jax")
CAUSAL = {"is_causal": True}
IDS = np.repeat([[7, 2, 3, 0]], [100, 200, 200, 100], 1)


class Stale(Case):
    def with_nan(self, q, k, v):
        scores = (self.batch, self.heads * self.group, self.queries, self.keys)
        by_key_head = np.broadcast_to(self.visible(), scores).reshape(*k.shape[::2], -1, self.keys)
        is_seen = by_key_head.any(axis=2).swapaxes(1, 2)[..., None]
        assert not is_seen.all()
        return q, with_nan_unless(is_seen, k), with_nan_unless(is_seen, v)


CASES = {
    "decoding": Stale(1, 600, 2, 2, 2, 128, options=CAUSAL | {"query_offset": np.array([5, 300])}),
    "decoding in a window": Stale(
        3, 600, dim=64, options={"local_window_size": (40, 0), "query_offset": 300}
    ),
    "a prompt": Stale(200, 768, dtype="bfloat16", options=CAUSAL | {"query_offset": 37}),
    "a static offset": Stale(130, 1024, options=CAUSAL | {"query_offset": 256}),
    "a static window": Stale(
        256, 1024, options={"local_window_size": (70, 3), "query_offset": 384}
    ),
    "more keys than queries": Stale(140, 256, options=CAUSAL),
    "a negative offset": Stale(256, 256, options=CAUSAL | {"query_offset": -128}),
    "padded queries": Stale(
        256, 256, batch=3, options=CAUSAL | {"query_seq_lengths": np.array([100, 0, 256])}
    ),
    "no real query": Stale(9, 9, batch=2, options={"query_seq_lengths": np.array([0, 9])}),
    "a mask": Stale(
        9, 200, 1, 2, 2, options={"mask": np.arange(200) % np.c_[[2, 4, 3, 3]][:, None] == 0}
    ),
    "other documents": Stale(140, 600, options={"segment_ids": (IDS[:, 250:390], IDS)}),
}


@pytest.mark.parametrize("name", CASES)
def test_nan_there_changes_nothing(name):
    """Both forward passes read the keys in the same way, unless one is the decoding kernel."""
    gradients = [False, True] if CASES[name].queries <= MOST_QUERIES else [True]
    CASES[name].check("xla", "pallas", gradients=gradients)
