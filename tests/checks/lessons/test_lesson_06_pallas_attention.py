from tests.checks.verdicts import each_fails, each_passes

KV_MAP = "follows_j = pl.BlockSpec((block_size, d), lambda i, j: (j, 0))"

WRONG = {
    "prefill_attention": [
        ("write_never_happens", "pl.num_programs(1) - 1", "pl.num_programs(1)"),
        (
            "accumulator_bf16",
            "store(state_refs, merge(load(state_refs), summarise(s, v_ref[...])))",
            "merged = merge(load(state_refs), summarise(s, v_ref[...]))\n            store(state_refs, merged._replace(out=merged.out.astype(q.dtype).astype('float32')))",
        ),
        ("block_skipped", "is_visible(q_start,", "is_visible(q_start - offset,"),
        (
            "highest_on_bf16",
            "s = scores(q_ref[...], k_ref[...], True, q_start, k_start)",
            "s = scores(q_ref[...], k_ref[...], True, q_start, k_start)\n            s += 0 * jnp.dot(q_ref[...], k_ref[...].T, precision='highest', preferred_element_type='float32')",
        ),
        ("block_skipped no_offset", "offset + ", ""),
        (
            "mask_in_tile_coordinates",
            "True, q_start, k_start)",
            "True, q_start, 0)",
            "is_visible(q_start, block_size, k_start, is_causal=True)",
            "True",
        ),
        ("block_not_fetched", KV_MAP, KV_MAP.replace("(j, 0)", "(i, 0)")),
        ("not_reset state_carried_over", "j == 0", "i + j == 0"),
        ("last_tile_only?", "merge(load(state_refs), ", "("),
        (
            "work_outside_kernel",
            ")(q, k, v)",
            ")(q, k, v) * 0 + (jax.nn.softmax(scores(q, k, True, offset)) @ v).astype(q.dtype)",
        ),
    ],
    "fast_window": [
        ("not_reset", "step == 0", "False"),
        ("write_never_happens", "step == reach)", "step == reach + 1)"),
        (
            "accumulator_bf16",
            "store(state_refs, merge(load(state_refs), summarise(s, v_ref[...])))",
            "merged = merge(load(state_refs), summarise(s, v_ref[...]))\n            store(state_refs, merged._replace(out=merged.out.astype(q.dtype).astype('float32')))",
        ),
        ("too_slow", "pl.cdiv(window - 1, block_size)", "len(k) // block_size"),
        ("map_out_of_range", "jnp.maximum(i - reach + step, 0)", "i - reach + step"),
        ("first_tile_again", "j = i - reach + step", "j = jnp.maximum(i - reach + step, 0)"),
        ("block_not_fetched", "pl.cdiv(window - 1, block_size)", "window // block_size"),
    ],
    "kernel_traffic": [
        ("term_miscounted", "+ 4 * queries", "+ 512 * queries"),
        ("argument_ignored?", "queries // block_q", "queries // 128"),
        ("array_forgotten", " + 4 * queries", ""),
        ("rereads_forgotten", "queries // block_q * ", ""),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)


REWORDED = [("prefill_attention", ["(j, 0)", "(jnp.minimum(j, i + offset // block_size), 0)"])]

test_a_solution_reworded_passes = each_passes(REWORDED)
