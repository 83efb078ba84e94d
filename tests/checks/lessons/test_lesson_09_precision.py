from tests.checks.verdicts import each_fails

WRONG = {
    "stalled_total": [
        ("off_by_a_factor?", " + 1", ""),
        ("addend_forgotten", " * addend", ""),
    ],
    "careful_attention": [
        (
            "accumulator_bf16",
            "keep * out + matmul(p, v_tile)",
            "(keep * out + matmul(p, v_tile)).astype('bfloat16').astype('float32')",
        ),
        ("scores_rounded", "matmul(q, k_tile.T)", "(q @ k_tile.T).astype('float32')"),
        (
            "accumulator_bf16",
            "total = keep * total + p.sum(axis=1, keepdims=True)",
            "total = (keep * total + p.sum(axis=1, keepdims=True)).astype('bfloat16').astype('float32')",
        ),
        (
            "scores_rounded",
            "(q, k_tile.T) / math.sqrt(q.shape[1])",
            "(q / math.sqrt(q.shape[1]), k_tile.T)",
        ),
        (
            "scores_rounded",
            "(q, k_tile.T) / math.sqrt(q.shape[1])",
            "(q, k_tile.T * q.shape[1] ** -0.5)",
        ),
        ("wrong_dtype", ".astype(q.dtype)", ""),
    ],
    "scaled_gradient": [
        ("zeros?", "not jnp.isfinite(gradient).all()", "jnp.isinf(gradient).any()"),
        ("never_stops", "scale / 2)", "scale)"),
        ("not_unscaled", " / scale,", ","),
        ("no_retry", "if not jnp.isfinite(gradient).all()", "if False"),
        (
            "all_zero?",
            "gradient.astype(jnp.float32) / scale",
            "(gradient.astype(jnp.float32) / scale).astype(jnp.float16)",
        ),
        ("all_zero?", "scale * loss", "loss"),
        ("loss_not_given_fp16", "x.astype(jnp.float16)", "x"),
        ("off_by_a_factor?", " / scale, scale", " / scale, 3 * scale"),
        ("off_by_a_factor?", " / scale, scale", " / scale, 1.02 * scale"),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)
