from tests.checks.verdicts import each_fails

GRADIENTS = "return dq, dk.reshape(k.shape), dv.reshape(v.shape)"

WRONG = {
    "softmax_backward": [
        ("no_delta", " - (p * dp).sum(axis=1, keepdims=True)", ""),
        ("delta_wrong", "axis=1", "axis=0"),
    ],
    "attention_backward": [
        ("forbidden", "q @ k_tile.T * scale", "scores(q, k_tile)"),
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
        ("high_and_low?", "scale - lse[:, None])", "scale) / jnp.exp(lse[:, None])"),
        ("wrong_order", GRADIENTS, "return dq, dv.reshape(v.shape), dk.reshape(k.shape)"),
        ("right_but_for_shape", GRADIENTS, "return dq, dk, dv"),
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
        ("result_dropped", "dq = dq.at", "dq.at"),
        (
            "one_tile_only? wrong_values?",
            "dq.at[rows].add(ds @ k[keys])",
            "dq.at[rows].add(ds @ k[:block_size])",
        ),
        ("dk_overwritten dv_overwritten", "[keys].add", "[keys].set"),
        ("end_tile_dropped", "range(0, len(q),", "range(block_size, len(q),"),
        ("dv_overwritten", "dv.at[keys].add", "dv.at[keys].set"),
        ("mask_off_by_one", "True, q_start,", "True, q_start - 1,"),
    ],
    "pallas_dv": [
        ("write_never_happens", "pl.num_programs(1) - 1", "pl.num_programs(1)"),
        (
            "accumulator_bf16",
            "(block_size, d), jnp.float32",
            "(block_size, d), d_out.dtype",
            "d_out_ref[...])",
            "d_out_ref[...]).astype(total_ref.dtype)",
        ),
        ("wrong_dtype", "k.shape, d_out.dtype", "k.shape, jnp.float32"),
        (
            "map_revisits",
            "lambda j, i:",
            "lambda i, j:",
            "grid=(len(k) // block_size, len(q) // block_size)",
            "grid=(len(q) // block_size, len(k) // block_size)",
        ),
        ("dv_overwritten", "+=", "="),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)
