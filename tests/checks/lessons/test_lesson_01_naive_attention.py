from tests.checks.verdicts import each_fails, each_passes

NAIVE_BODY = "s = q @ k.T / math.sqrt(q.shape[1])"

WRONG = {
    "naive_attention": [
        ("forbidden", "q @ k.T / math.sqrt(q.shape[1])", "scores(q, k)"),
        ("wrong_scale", "q.shape[1]", "len(k)"),
        ("product_shapes?", "k.T", "k"),
        ("high?", "s - s.max(axis=1, keepdims=True)", "s.clip(-80, 80)"),
        ("name_undefined", "math.sqrt", "sqrt"),
        ("array_as_number", "jnp.exp", "math.exp"),
        ("off_by_a_factor?", "@ v", "@ v * 2"),
        ("wrong_weights?", "q @ k.T", "jnp.abs(q @ k.T)"),
        ("wrong_weights?", "q @ k.T", "q[::-1] @ k.T"),
        ("no_scale", " / math.sqrt(q.shape[1])", ""),
        ("wrong_scale", "math.sqrt(q.shape[1])", "q.shape[1]"),
        ("wrong_scale", "q.shape[1]", "q.shape[0]"),
        ("scores_scaled?", "math.sqrt(q.shape[1])", "4"),
        ("softmax_axis", "axis=1", "axis=0"),
        ("no_max", "s - s.max(axis=1, keepdims=True)", "s"),
        ("one_max_for_all", "s.max(axis=1, keepdims=True)", "s.max()"),
        ("wide?", "s.max(", "s.mean("),
        ("no_division", " / weights.sum(axis=1, keepdims=True)", ""),
        ("base_two", "jnp.exp(", "jnp.exp2("),
        ("row_for_column", ", keepdims=True", ""),
        ("returns_nothing", "return ", ""),
        (
            "rounded?",
            "@ v",
            "@ v.astype('bfloat16').astype('float32') * jnp.linspace(1, 1.002, v.shape[1])",
        ),
        ("wrong_weights?", "@ v", "@ v[::-1]"),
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
        ("mask_too_weak", "-jnp.inf", "-100"),
        ("array_as_truth", "(distance >= 0) & (distance < window)", "0 <= distance < window"),
        ("equal_lengths_only? shapes_differ?", "len(k)", "len(q)"),
        ("window_off_by_one", "< window", "<= window"),
        ("mask_off_by_one", ">= 0", ">= -1"),
        ("no_window?", " & (distance < window)", ""),
        ("mask_with_zero", "-jnp.inf", "0"),
    ],
    "longest_sequence": [
        ("wrong_values?", "(4 * batch * heads)", "4 // batch * heads"),
        (
            "too_few_bits",
            "math.isqrt(memory // (4 * batch * heads))",
            "jnp.sqrt(jnp.array(memory) // (4 * batch * heads)).astype(int)",
        ),
        ("off_by_a_constant?", "heads))", "heads)) - 2"),
        ("bytes_per_number?", "4 *", "2 *"),
        ("heads_forgotten", "batch * ", ""),
        ("not_rounded_down", "isqrt(memory //", "sqrt(memory /"),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)


REWORDED = [
    ("window_attention", ["-jnp.inf", "-1e30"]),
    (
        "longest_sequence",
        [
            "math.isqrt(memory // (4 * batch * heads))",
            "int((memory / 4 / batch / heads) ** 0.5)",
        ],
    ),
]

test_a_solution_reworded_passes = each_passes(REWORDED)
