from tests.checks.verdicts import each_fails

WRONG = {
    "streaming_attention": [
        (
            "accumulator_bf16",
            "keep * out + p @ v_tile",
            "(keep * out + p @ v_tile).astype(q.dtype)",
            "jnp.zeros(q.shape)",
            "jnp.zeros_like(q)",
        ),
        ("state_follows_inputs", "jnp.zeros(q.shape)", "jnp.zeros_like(q)"),
        ("sum_from_minus_inf", "jnp.zeros((len(q), 1))", "jnp.full((len(q), 1), -jnp.inf)"),
        ("not_finite?", "inf, column,", "inf, column - jnp.inf,"),
        ("tile_rescaled_too", "keep * out + p @ v_tile", "keep * (out + p @ v_tile)"),
    ],
    "add_tile": [
        ("shapes_differ?", "s.max(axis=1, keepdims=True)", "s.max(axis=1)"),
        ("sum_not_rescaled", "jnp.exp(m - new_m) * ", ""),
        ("rescale_inverted", "m - new_m) *", "new_m - m) *"),
    ],
    "merge_finished": [
        ("empty?", "* out_b, lse", "* out_b, shift"),
        ("empty?", "jnp.where(lse == -jnp.inf, 0, lse)", "lse"),
        ("no_max", "jnp.logaddexp(lse_a, lse_b)", "jnp.log(jnp.exp(lse_a) + jnp.exp(lse_b))"),
        ("lse_not_combined", "logaddexp", "maximum"),
        (
            "plain_average",
            "share_a[:, None] * out_a + share_b[:, None] * out_b",
            "(out_a + out_b) / 2",
        ),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)
