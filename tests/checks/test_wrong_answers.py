"""A catalogue of wrong answers: each a solution that is spoilt, and the mistakes to name."""

import jax
import pytest
from jax.experimental.pallas import tpu as pltpu

import flashlib
from flashlib.pallas_forward import pallas_forward
from tests import reference
from tests.measure.compiling import needs_compiler
from tools import answers

SOFTMAX = "jax.nn.softmax(scores(q_chunk, k)) @ v"
NEW_MAX = "jnp.maximum(m, s.max(axis=1, keepdims=True))"
SWEEP = "lax.map(sweep, q_tiles).reshape(q.shape)"
SCAN = "(_, total, out), _ = lax.scan(step, nothing, (k_tiles, v_tiles))"
KV_MAP = "follows_j = pl.BlockSpec((block_size, d), lambda i, j: (j, 0))"
NAIVE_BODY = "s = q @ k.T / math.sqrt(q.shape[1])"
GRADIENTS = "return dq, dk.reshape(k.shape), dv.reshape(v.shape)"

# exercise: [(mistakes, old text, new text, ...)]
CATALOGUE = {
    "naive_attention": [
        ("no_scale", " / math.sqrt(q.shape[1])", ""),
        ("wrong_scale", "math.sqrt(q.shape[1])", "q.shape[1]"),
        ("wrong_scale", "q.shape[1]", "q.shape[0]"),
        ("wrong_scale", "math.sqrt(q.shape[1])", "4"),
        ("softmax_axis", "axis=1", "axis=0"),
        ("no_max", "s - s.max(axis=1, keepdims=True)", "s"),
        ("one_max_for_all", "s.max(axis=1, keepdims=True)", "s.max()"),
        ("not_running_max", "s.max(", "s.mean("),
        ("no_division", " / weights.sum(axis=1, keepdims=True)", ""),
        ("base_two", "jnp.exp(", "jnp.exp2("),
        ("shapes_differ", ", keepdims=True", ""),
        ("returns_nothing", "return ", ""),
        ("rounded", "@ v", "@ v.astype('bfloat16').astype('float32') * 1.002"),
        ("unnamed", "@ v", "@ v[::-1]"),
        ("wrong_signature", "(q, k, v)", "(q, k, v, mask)"),
        (
            "delegates",
            NAIVE_BODY,
            "return jax.nn.dot_product_attention(q[:, None], k[:, None], v[:, None])[:, 0]",
        ),
        (
            "delegates",
            NAIVE_BODY,
            "from flashlib.naive import naive_attention as f; return f(q, k, v)",
        ),
        (
            "delegates",
            NAIVE_BODY,
            "from flashlib import naive; import numpy; return numpy.array(naive.naive_attention(q, k, v))",
        ),
    ],
    "attention_layer": [
        ("values_summed", "nm,md", "nm,vd"),
        ("split_on_tokens", "jnp.split(qkv, 3, axis=1)", "qkv.reshape(3, len(qkv), -1)"),
    ],
    "window_attention": [
        ("window_off_by_one", "< window", "<= window"),
        ("mask_off_by_one", ">= 0", ">= -1"),
        ("no_window", " & (distance < window)", ""),
        ("mask_with_zero", "-jnp.inf", "0"),
    ],
    "chunked_attention": [
        ("whole_matrix", "lax.map(one_chunk, ", "jax.vmap(one_chunk)("),
        ("whole_matrix", "    def one", "    return jax.nn.softmax(scores(q, k)) @ v\n    def one"),
        (
            "whole_matrix",
            "    def one",
            "    import numpy; s = numpy.array(scores(q, k)); return jax.nn.softmax(s) @ v\n    def one",
        ),
        (
            "whole_matrix",
            "    def one",
            "    strips = [scores(c, k) for c in q.reshape(-1, chunk_size, q.shape[1])]\n"
            "    return jnp.concatenate([jax.nn.softmax(s) @ v for s in strips])\n    def one",
        ),
        (
            "delegates",
            "    def one",
            "    return lesson.chunked_attention(q, k, v, chunk_size)\n    def one",
        ),
        ("same_queries", "scores(q_chunk, k)", "scores(q[:chunk_size], k)"),
        ("softmax_axis", SOFTMAX, "jax.nn.softmax(scores(q_chunk, k), axis=0) @ v"),
        (
            "tile_dropped",
            SOFTMAX,
            "jax.nn.softmax(scores(q_chunk, k[:-chunk_size])) @ v[:-chunk_size]",
        ),
        ("rows_missing", ".reshape(q.shape)", "[:-1].reshape(-1, q.shape[1])"),
        ("immutable", "    def one", "    q[0] = 0\n    def one"),
    ],
    "causal_chunks": [
        ("mask_in_tile_coordinates", "start + ", ""),
        ("mask_off_by_one", "<= start", "< start"),
        ("no_mask", "jnp.where(is_seen, s, -jnp.inf)", "s"),
        (
            "mask_after_softmax",
            "jax.nn.softmax(jnp.where(is_seen, s, -jnp.inf))",
            "(jax.nn.softmax(s) * is_seen)",
        ),
        (
            "traced_slice",
            "lax.dynamic_slice_in_dim(q, start, chunk_size)",
            "q[start : start + chunk_size]",
        ),
        (
            "traced_python",
            "        s = ",
            "        start = start if start > 0 else 0\n        s = ",
        ),
    ],
    "add_tile": [
        ("sum_not_rescaled", "jnp.exp(m - new_m) * ", ""),
        ("rescale_inverted", "m - new_m) *", "new_m - m) *"),
    ],
    "merge_finished": [
        ("empty_state", "jnp.where(lse == -jnp.inf, 0, lse)", "lse"),
        ("no_max", "jnp.logaddexp(lse_a, lse_b)", "jnp.log(jnp.exp(lse_a) + jnp.exp(lse_b))"),
        ("lse_not_combined", "logaddexp", "maximum"),
        (
            "plain_average",
            "share_a[:, None] * out_a + share_b[:, None] * out_b",
            "(out_a + out_b) / 2",
        ),
    ],
    "tiled_attention": [
        ("max_from_zero", "column - jnp.inf", "column"),
        ("no_max", NEW_MAX, "jnp.zeros_like(m)"),
        ("not_running_max", NEW_MAX, "s.max(axis=1, keepdims=True)"),
        ("sum_not_rescaled", "keep * total", "total"),
        ("softmax_axis", "(axis=1, keepdims=True)", "(axis=0)[:, None]"),
        ("out_not_rescaled", "keep * out", "out"),
        ("sum_not_rescaled out_not_rescaled", "keep * ", ""),
        ("no_scale no_division", " / math.sqrt(d)", "", "out / total", "out"),
        ("no_division", "out / total", "out"),
        ("out_overwritten", "keep * out + ", ""),
        ("tile_not_rescaled", "jnp.exp(s - new_m)", "jnp.exp(s - s.max(axis=1, keepdims=True))"),
        ("softmax_per_tile", "keep * out + p @", "out + jax.nn.softmax(s) @", "out / total", "out"),
        ("tile_dropped", "(k_tiles, v_tiles))", "(k_tiles[1:], v_tiles[1:]))"),
        (
            "tile_dropped",
            "(k_tiles, v_tiles))",
            "(k_tiles[: len(q_tiles)], v_tiles[: len(q_tiles)]))",
        ),
        (
            "accumulator_bf16",
            "keep * out + p @ v_tile",
            "(keep * out + p @ v_tile).astype('bfloat16').astype('float32')",
        ),
        (
            "carry_changed",
            "column = jnp.zeros((block_size, 1))",
            "column = jnp.zeros((block_size, 1), 'bfloat16')",
        ),
        ("keys_not_tiled", SCAN, "return jax.nn.softmax(scores(q_tile, k)) @ v"),
        ("whole_matrix", SWEEP, "jax.nn.softmax(scores(q, k)) @ v"),
        ("delegates", SWEEP, "flashlib.attention(q[:, None], k[:, None], v[:, None])[:, 0]"),
    ],
    "windowed_tiles": [
        ("hidden_tiles_visited", "fori_loop(first,", "fori_loop(0,"),
        ("tile_dropped", "fori_loop(first,", "fori_loop(jnp.maximum(i - window // block_size, 0),"),
        ("tile_dropped", "- window + 1, 0)", "- window + 3, 0)"),
        ("mask_in_tile_coordinates", "(i - j) * block_size + ", ""),
        (
            "empty_state",
            "merge(state, summarise(s, tile(v, j)))",
            "merge(state, summarise(s, tile(v, j)))._replace(max=jnp.maximum(state.max, s.max(axis=1, keepdims=True)) + 0 * s.max(axis=1, keepdims=True))",
        ),
    ],
    "pallas_transpose": [
        ("block_not_transposed", "x_ref[...].T", "x_ref[...]"),
        ("map_out_of_range", "(j, i)", "(i, j)"),
        (
            "map_out_of_range",
            "lambda i, j: (i, j)",
            "lambda i, j: (i * block_size, j * block_size)",
        ),
        ("no_pallas", "    def kernel", "    return x.T\n    def kernel"),
        ("kernel_returns", "out_ref[...] = ", "return "),
        ("always_interpreted", "interpret=interpret", "interpret=True"),
        ("never_interpreted", "interpret=interpret", "interpret=False"),
        ("tiling_rule", "    block = ", "    block_size = 32\n    block = "),
    ],
    "pallas_row_sums": [
        ("not_reset", "pl.program_id(1) == 0", "False"),
        ("not_reset", "pl.program_id(1) == 0", "pl.program_id(1) + pl.program_id(0) == 0"),
        ("last_tile_only", "+=", "="),
        ("not_reset", "pl.program_id(1) == 0", "pl.program_id(0) == 0"),
        ("accumulator_bf16", "1), jnp.float32)", "1), x.dtype)", ".astype(jnp.float32)", ""),
        ("ref_dtype", ".astype(out_ref.dtype)", ""),
    ],
    "pallas_softmax": [
        (
            "softmax_per_tile",
            "(8, x.shape[1]), lambda i: (i, 0)",
            "(256, 1024), lambda i: (0, i)",
            "len(x) // 8",
            "x.shape[1] // 1024",
        )
    ],
    "prefill_attention": [
        ("no_offset", "offset + ", ""),
        (
            "mask_in_tile_coordinates",
            "True, q_start, k_start)",
            "True, q_start, 0)",
            "is_visible(q_start, block_size, k_start, is_causal=True)",
            "True",
        ),
        ("map_misses_block", KV_MAP, KV_MAP.replace("(j, 0)", "(i, 0)")),
        ("not_reset", "j == 0", "i + j == 0"),
        ("last_tile_only", "merge(load(state_refs), ", "("),
        (
            "work_outside_kernel",
            ")(q, k, v)",
            ")(q, k, v) * 0 + (jax.nn.softmax(scores(q, k, True, offset)) @ v).astype(q.dtype)",
        ),
    ],
    "fast_window": [("tile_dropped", "pl.cdiv(window - 1, block_size)", "window // block_size")],
    "softmax_backward": [
        ("no_delta", " - (p * dp).sum(axis=1, keepdims=True)", ""),
        ("delta_wrong", "axis=1", "axis=0"),
    ],
    "attention_backward": [
        ("no_delta", " - delta", ""),
        ("delta_sign", " - delta", " + delta"),
        ("delta_per_tile", " - delta", " - (p * (d_out @ v_tile.T)).sum(axis=1, keepdims=True)"),
        ("dq_unscaled", "ds @ k_tile", "ds @ k_tile / scale"),
        ("dk_unscaled", "ds.T @ q", "ds.T @ q / scale"),
        ("dq_unscaled dk_unscaled", "delta) * scale", "delta)"),
        ("dq_overwritten", "dq + ds", "ds"),
        (
            "backward_softmax_per_tile",
            "jnp.exp(q @ k_tile.T * scale - lse[:, None])",
            "jax.nn.softmax(q @ k_tile.T * scale)",
        ),
        ("overflows", "scale - lse[:, None])", "scale) / jnp.exp(lse[:, None])"),
        ("wrong_order", GRADIENTS, "return dq, dv.reshape(v.shape), dk.reshape(k.shape)"),
        ("wrong_count", GRADIENTS, "return dq"),
        (
            "whole_matrix",
            GRADIENTS,
            "return jax.vjp(lambda q, k, v: jax.nn.softmax(scores(q, k)) @ v, q, k, v)[1](d_out)",
        ),
        (
            "delegates",
            GRADIENTS,
            "from flashlib import recompute; return recompute.attention_backward(q, k, v, out, lse, d_out, block_size)",
        ),
    ],
    "causal_backward": [
        ("dk_overwritten dv_overwritten", "[keys].add", "[keys].set"),
        ("end_tile_dropped", "range(0, len(q),", "range(block_size, len(q),"),
        ("dv_overwritten", "dv.at[keys].add", "dv.at[keys].set"),
        ("mask_off_by_one", "True, q_start,", "True, q_start - 1,"),
    ],
    "pallas_dv": [
        (
            "map_revisits",
            "lambda j, i:",
            "lambda i, j:",
            "grid=(len(k) // block_size, len(q) // block_size)",
            "grid=(len(q) // block_size, len(k) // block_size)",
        ),
        ("dv_overwritten", "+=", "="),
    ],
    "longest_sequence": [
        ("bytes_per_number", "4 *", "2 *"),
        ("heads_forgotten", "batch * ", ""),
        ("not_rounded_down", "isqrt(memory //", "sqrt(memory /"),
    ],
    "largest_chunk": [("not_power_of_two", "2 ** (rows.bit_length() - 1)", "rows")],
    "visible_tiles": [("nothing_skipped", "end / block_k", "length / block_k")],
    "kernel_traffic": [
        ("array_forgotten", " + 4 * queries", ""),
        ("rereads_forgotten", "queries // block_q * ", ""),
    ],
    "spill_length": [("off_by_one_step", "< 128", "<= 128")],
    "median_time": [
        ("no_warm_up", "    call().block_until_ready()\n    times", "    times"),
        ("no_warm_up", "    call().block_until_ready()\n    times", "    call()\n    times"),
        ("not_median", "statistics.median", "statistics.mean"),
    ],
    "choose_blocks": [
        ("block_does_not_divide", "    sizes = ", "    return 1024, 1024\n    sizes = ")
    ],
    "stalled_total": [
        ("stall_off_by_two", " + 1", ""),
        ("addend_forgotten", " * addend", ""),
    ],
    "careful_attention": [
        ("scores_rounded", "matmul(q, k_tile.T)", "(q @ k_tile.T).astype('float32')"),
        (
            "accumulator_bf16",
            "total = keep * total + p.sum(axis=1, keepdims=True)",
            "total = (keep * total + p.sum(axis=1, keepdims=True)).astype('bfloat16').astype('float32')",
        ),
        ("wrong_dtype", ".astype(q.dtype)", ""),
    ],
    "scaled_gradient": [
        ("not_unscaled", " / scale,", ","),
        ("no_retry", "if not jnp.isfinite(gradient).all()", "if False"),
        (
            "gradient_vanished",
            "gradient.astype(jnp.float32) / scale",
            "(gradient.astype(jnp.float32) / scale).astype(jnp.float16)",
        ),
        ("gradient_vanished", "scale * loss", "loss"),
        ("raises", "x.astype(jnp.float16)", "x"),
        ("unnamed", " / scale, scale", " / scale, 3 * scale"),
        ("unnamed", " / scale, scale", " / scale, 1.02 * scale"),
    ],
    "partial_tiles": [
        ("full_tiles_counted", " and not (least >= 0 and most < window)", ""),
        ("far_edge_forgotten", "in range(rows)", "in range(1)"),
        ("window_off_by_one", "< window", "<= window"),
    ],
    "chat_ranges": [
        ("documents_leak", "start[places] = places[0]", "pass"),
        ("prompt_is_causal", "places[0] + is_prompt[places].sum()", "0"),
        ("padding_sees", " - {0}", ""),
        ("mask_off_by_one", "places + 1", "places"),
    ],
    "sparse_attention": [
        ("gap_not_skipped", "table_ref[i, step] >= 0", "True"),
        ("table_ignored", "jnp.maximum(t[i, step], 0)", "step"),
        (
            "table_out_of_range",
            "jnp.maximum(t[i, step], 0)",
            "jnp.where(t[i, step] < 0, 99, t[i, step])",
        ),
        ("table_out_of_range", "jnp.maximum(t[i, step], 0)", "t[i, step]"),
    ],
    "mxu_cycles": [
        ("products_miscounted", "2 * queries", "4 * queries"),
        ("one_mxu", "(4 * ", "("),
        ("head_not_padded", "128 * math.ceil(dim / 128)", "dim"),
    ],
    "turned_attention": [
        ("keep_unscaled", "(m - new_max) * factor", "m - new_max"),
        ("lse_units", "m / math.sqrt(d)", "m"),
    ],
    "fastest_attention": [
        ("mask_off_by_one", "<= i + query", "<= i + query + 1"),
        ("unnamed", "range(0, i + 256, 128)]", "range(0, i + 256, 128) if j < 512 or j >= i]"),
    ],
    "attention_share": [
        ("share_doubled", "length / 2", "length"),
        ("dense_miscounted", "3 + 1 + ", ""),
        ("not_of_the_whole", "(attention + dense)", "dense"),
    ],
    "packed_layer": [
        ("documents_leak", ", segment_ids=ids", ""),
        ("no_mask", "is_causal=True, ", ""),
        ("square_built", "segment_ids=ids", "mask=ids[:, None] == ids"),
        (
            "heads_mixed",
            "jnp.split(x @ w_qkv, 3, axis=1)",
            "jnp.split((x @ w_qkv).reshape(len(x), heads, -1), 3, axis=2)",
        ),
    ],
    "attention_received": [
        ("no_mask", "True", "False"),
        ("whole_matrix", "lax.map(columns, ", "jax.vmap(columns)("),
        (
            "weights_times_mask",
            "jnp.exp(scores(q, k_tile, True, k_start=start) - lse[:, None])",
            "(jnp.exp(scores(q, k_tile) - lse[:, None]) * is_seen)",
            "        return (",
            "        is_seen = lax.dynamic_slice_in_dim(jnp.tri(len(q)), start, block_size, 1)\n        return (",
        ),
    ],
    "fewest_queries": [
        ("sharing_forgotten", " * key_heads / heads", ""),
        ("step_miscounted", "peak /", "2 * peak /"),
        ("not_rounded_up", "math.ceil", "math.floor"),
    ],
    "causal_ring": [
        ("source_reversed", "me - step", "me + step"),
        ("mask_in_tile_coordinates", "me * len(q), source * len(k)", "0, 0"),
        ("shards_missed", "step in range(chips)", "step in range(chips - 1)"),
        ("wrong_count", "finish(state)[0]", "finish(state)"),
        (
            "not_a_neighbour",
            "    state = empty",
            "    own = k, v\n    state = empty",
            "(k, v), ",
            "own, ",
            "(c + 1)",
            "(c + 1 + step)",
        ),
        (
            "not_a_ring",
            "    state = empty",
            "    return jax.nn.softmax(scores(q, lax.all_gather(k, 'chip', tiled=True), True, me * len(q))) @ lax.all_gather(v, 'chip', tiled=True)\n    state = empty",
        ),
    ],
    "ring_dv": [
        ("sum_stays", "k, dv = lax.ppermute((k, dv)", "k = lax.ppermute(k"),
        (
            "not_home",
            "    return dv",
            "    return lax.ppermute(dv, 'chip', [(c, (c - 1) % chips) for c in range(chips)])",
        ),
    ],
    "step_bytes": [
        ("weights_not_shared", "(parameters +", "(batch * parameters +"),
        ("values_forgotten", "2 * batch", "batch"),
    ],
    "cached_step": [
        ("own_token_unseen", "<= fill", "< fill"),
        ("stale_values", "jnp.where(is_filled[:, None], v_cache, 0)", "v_cache"),
        ("wrong_slot", "at[fill]", "at[fill - 1]"),
        ("no_max", "jax.nn.softmax(", "jnp.exp(", "return p @", "return p / p.sum(1)[:, None] @"),
    ],
    "paged_attention": [
        ("table_ignored", "table_ref[b,", "table_ref[0,"),
        (
            "unfilled_seen",
            "fills_ref[b] - j * size",
            "pl.cdiv(fills_ref[b], size) * size - j * size",
        ),
        ("stale_values", "zeroed_from(keys_left, v_ref[...])", "v_ref[...]"),
        ("table_out_of_range", "jnp.minimum(j, (fills_ref[b] - 1) // size)", "j"),
        ("wrong_dtype", "q.shape, q.dtype", "q.shape, jnp.float32"),
        ("unnamed", "keys_left > 0", "keys_left > 1"),
    ],
}
BY_THE_COMPILER = {
    "pallas_softmax": [
        ("out_of_vmem", "(8, x", "(64, x", "// 8", "// 64"),
        (
            "out_of_vmem",
            "(8, x",
            "(32, x",
            "// 8,),",
            "// 32,), compiler_params=pltpu.CompilerParams(vmem_limit_bytes=2**26),",
        ),
    ],
    "fast_window": [("too_slow", "pl.cdiv(window - 1, block_size)", "len(k) // block_size")],
    "choose_blocks": [
        ("too_slow", "max(pairs", "min(pairs"),
        ("out_of_vmem", "12 * 2**20", "48 * 2**20"),
    ],
}
ENTRIES = [
    pytest.param(name, mistakes, changes, id=f"{name}-{mistakes}", marks=marks)
    for catalogue, marks in ((CATALOGUE, ()), (BY_THE_COMPILER, needs_compiler))
    for name, entries in catalogue.items()
    for mistakes, *changes in entries
]


@pytest.mark.parametrize(("name", "mistakes", "changes"), ENTRIES)
def test_fails_with_the_diagnosis_of_its_mistake(name, mistakes, changes):
    with pytest.raises(flashlib.CheckFailed) as caught:
        flashlib.check(name, answers.edited(name, *changes))
    assert set(caught.value.mistakes) == set(mistakes.split()), caught.value


@pytest.mark.parametrize(
    ("name", "mistakes"),
    [
        ("attention_layer", "split_on_tokens values_summed"),
        ("causal_chunks", "mask_off_by_one mask_in_tile_coordinates"),
        ("streaming_attention", "out_not_rescaled max_from_zero"),
        ("causal_backward", "backward_softmax_per_tile dk_overwritten"),
        ("median_time", "no_waiting"),
        ("careful_attention", "scores_rounded accumulator_bf16"),
        ("turned_attention", "keep_unscaled lse_units"),
        ("cached_step", "own_token_unseen"),
        pytest.param("fastest_attention", "too_slow", marks=needs_compiler),
    ],
)
def test_the_bugs_that_the_learner_is_given_are_named(name, mistakes):
    with pytest.raises(flashlib.CheckFailed) as caught:
        flashlib.check(name, answers.define(name, answers.cells("starter")[name][1]))
    assert caught.value.mistakes == tuple(mistakes.split())


def test_a_read_out_of_bounds_does_not_spoil_the_learners_next_strict_run():
    clamped = "jnp.minimum(j, (fills_ref[b] - 1) // size)"
    wrong = answers.edited("paged_attention", clamped, "j")
    for _ in range(6):  # whether JAX keeps the error depends on a race between its threads
        with pytest.raises(flashlib.CheckFailed) as caught:
            flashlib.check("paged_attention", wrong)
        assert caught.value.mistakes == ("table_out_of_range",)
        jax.effects_barrier()  # raises any error that is still pending
    q, k, v, _ = reference.make_inputs(32, 64)
    out, _ = pallas_forward(q, k, v, 16, 32, interpret=pltpu.InterpretParams())
    reference.assert_output(out, q, k, v)
