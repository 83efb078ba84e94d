from tests.checks.verdicts import each_fails

WRONG = {
    "attention_share": [
        ("parts_miscounted?", "length / 2", "length"),
        ("parts_miscounted?", "3 + 1 + ", ""),
        ("not_of_the_whole", "(attention + dense)", "dense"),
    ],
    "packed_layer": [
        ("raises?", "segment_ids=ids", "segment_ids=ids[:, None]"),
        ("documents_leak", ", segment_ids=ids", ""),
        ("later_tokens_seen", "is_causal=True, ", ""),
        ("square_built", "segment_ids=ids", "mask=ids[:, None] == ids"),
        (
            "heads_mixed",
            "jnp.split(x @ w_qkv, 3, axis=1)",
            "jnp.split((x @ w_qkv).reshape(len(x), heads, -1), 3, axis=2)",
        ),
    ],
    "attention_received": [
        ("start_on_queries", "k_start=start", "start"),
        ("mask_missing", "True", "False"),
        ("whole_matrix", "lax.map(columns, ", "jax.vmap(columns)("),
        (
            "hidden?",
            "jnp.exp(scores(q, k_tile, True, k_start=start) - lse[:, None])",
            "(jnp.exp(scores(q, k_tile) - lse[:, None]) * is_seen)",
            "        return (",
            "        is_seen = lax.dynamic_slice_in_dim(jnp.tri(len(q)), start, block_size, 1)\n        return (",
        ),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)
