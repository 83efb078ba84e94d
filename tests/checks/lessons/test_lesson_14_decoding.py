from tests.checks.verdicts import each_fails, each_passes

WRONG = {
    "step_bytes": [
        ("weights_not_shared", "(parameters +", "(batch * parameters +"),
        ("values_forgotten", "2 * batch", "batch"),
    ],
    "cached_step": [
        ("own_token_unseen", "<= fill", "< fill"),
        ("stale_values", "jnp.where(is_filled[:, None], v_cache, 0)", "v_cache"),
        ("slot_not_filled", "k_cache.at[fill].set(k), v_cache.at[fill].set(v)", "k_cache, v_cache"),
        ("wrong_slot", "at[fill]", "at[fill - 1]"),
        ("no_max", "jax.nn.softmax(", "jnp.exp(", "return p @", "return p / p.sum(1)[:, None] @"),
    ],
    "paged_attention": [
        (
            "accumulator_bf16",
            "store(state_refs, merge(load(state_refs), summarise(s, v)))",
            "merged = merge(load(state_refs), summarise(s, v))\n            store(state_refs, merged._replace(sum=merged.sum.astype(q.dtype).astype('float32')))",
        ),
        (
            "too_slow",
            "    def kernel",
            "    k_pages, v_pages = k_pages * 1.0001, v_pages * 1.0001\n\n    def kernel",
        ),
        ("block_not_fetched table_ignored", "table_ref[b,", "table_ref[0,"),
        (
            "unfilled_seen",
            "fills_ref[b] - j * size",
            "pl.cdiv(fills_ref[b], size) * size - j * size",
        ),
        ("stale_values", "zeroed_from(keys_left, v_ref[...])", "v_ref[...]"),
        ("map_out_of_range", "jnp.minimum(j, (fills_ref[b] - 1) // size)", "j"),
        ("wrong_dtype", "q.shape, q.dtype", "q.shape, jnp.float32"),
        (
            "table_overrun",
            "fills_ref[b] - j * size",
            "fills_ref[b] - j * size + 0 * fills_ref[b + 1]",
        ),
        ("table_overrun", "// size)], 0, 0", "// size)] + 0 * table_ref[b, j + 1], 0, 0"),
        ("block_skipped", "keys_left > 0", "keys_left > 1"),
    ],
    "anchored_attention": [
        (
            "no_cap",
            "cap * jnp.tanh(scores(q_ref[...], k_ref[...]) / cap)",
            "scores(q_ref[...], k_ref[...])",
        ),
        ("cap_after_mask", "s, -jnp.inf)", "s, -cap)"),
        ("block_not_fetched", "* block_size + 1", "* block_size + 2"),
        ("keys_counted_again?", "summarise(s, v_ref", "summarise(s + (j == 0), v_ref"),
        ("scores_scaled?", "cap * jnp.tanh", "1.1 * cap * jnp.tanh"),
        ("too_slow", "(h, held[h, i, j], 0)", "(h, jnp.minimum(i, j), 0)"),
        ("too_slow", "< windows[:, None, None]", "< windows.max() + 0 * windows[:, None, None]"),
        ("long_window_cut?", "< windows[:, None, None]", "< windows[:, None, None].clip(0, 8192)"),
        ("wrong_dtype", "q.shape, q.dtype", "q.shape, jnp.float32"),
        ("anchors_off_by_one", "key < anchors", "key <= anchors"),
        ("scale_repeated", "/ cap)", "/ (cap * d**0.5))"),
        ("scores_rounded", "k_ref[...]) / cap", "k_ref[...]).astype(q.dtype).astype('f4') / cap"),
        ("high_and_low?", "s, -jnp.inf)", "s, -1e3)"),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)


REWORDED = [
    (
        "cached_step",
        ["0), k_cache, v_cache", "0), k_cache, jnp.where(is_filled[:, None], v_cache, 0)"],
    )
]

test_a_solution_reworded_passes = each_passes(REWORDED)
