from tests.checks.verdicts import each_fails, each_passes

NEW_MAX = "jnp.maximum(m, s.max(axis=1, keepdims=True))"
SWEEP = "lax.map(sweep, q_tiles).reshape(q.shape)"
SCAN = "(_, total, out), _ = lax.scan(step, nothing, (k_tiles, v_tiles))"

WRONG = {
    "tiled_attention": [
        (
            "queries_not_tiled",
            "lax.map(sweep, q_tiles).reshape(q.shape)",
            "sweep(q)",
            "zeros((block_size,",
            "zeros((len(q_tile),",
        ),
        ("one_max_for_all", "s.max(axis=1, keepdims=True)", "s.max()"),
        ("one_tile_only? tiles_misweighted?", "jnp.exp(m - new_m)", "jnp.exp(2 * (m - new_m))"),
        (
            "mask_not_wanted",
            "def sweep(q_tile):",
            "def sweep(i):\n        q_tile = q_tiles[i]",
            "(k_tile, v_tile) = state, tiles",
            "(k_tile, v_tile, j) = state, tiles",
            "q_tile @ k_tile.T / math.sqrt(d)",
            "scores(q_tile, k_tile, True, i * block_size, j * block_size)",
            "v_tiles))",
            "v_tiles, jnp.arange(len(k_tiles))))",
            "sweep, q_tiles",
            "sweep, jnp.arange(len(q_tiles))",
        ),
        (
            "float_for_integer",
            "reshape(-1, block_size, d)",
            "reshape(len(x) / block_size, block_size, d)",
        ),
        (
            "raises?",
            "(m, total, out), (k_tile",
            "state[0] = 0\n            (m, total, out), (k_tile",
        ),
        ("step_not_a_pair", "v_tile), None", "v_tile)"),
        ("max_from_zero", "column - jnp.inf", "column"),
        ("no_max", NEW_MAX, "jnp.zeros_like(m)"),
        ("wide?", NEW_MAX, "s.max(axis=1, keepdims=True)"),
        ("sum_not_rescaled", "keep * total", "total"),
        ("softmax_axis", "(axis=1, keepdims=True)", "(axis=0)[:, None]"),
        ("out_not_rescaled", "keep * out", "out"),
        ("sum_not_rescaled out_not_rescaled", "keep * ", ""),
        ("no_scale no_division", " / math.sqrt(d)", "", "out / total", "out"),
        ("no_division", "out / total", "out"),
        ("out_overwritten", "keep * out + ", ""),
        ("tile_not_rescaled", "jnp.exp(s - new_m)", "jnp.exp(s - s.max(axis=1, keepdims=True))"),
        ("softmax_per_tile", "keep * out + p @", "out + jax.nn.softmax(s) @", "out / total", "out"),
        ("wrong_keys_seen?", "(k_tiles, v_tiles))", "(k_tiles[1:], v_tiles[1:]))"),
        (
            "keys_end_with_queries",
            "(k_tiles, v_tiles))",
            "(k_tiles[: len(q_tiles)], v_tiles[: len(q_tiles)]))",
        ),
        (
            "rounded?",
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
        (
            "tile_below_zero",
            "jnp.maximum(i * block_size - window + 1, 0)",
            "(i * block_size - window + 1)",
        ),
        (
            "hidden_tiles_visited",
            "fori_loop(first, i + 1,",
            "fori_loop(0, len(k) // block_size,",
            "return merge(state, summarise(s, tile(v, j)))",
            "merged = merge(state, summarise(s, tile(v, j)))\n            return jax.tree.map(lambda a, b: jnp.where((first <= j) & (j <= i), a, b), merged, state)",
        ),
        (
            "accumulator_bf16",
            "return merge(state, summarise(s, tile(v, j)))",
            "return jax.tree.map(lambda x: x.astype(v.dtype).astype('float32'), merge(state, summarise(s, tile(v, j))))",
        ),
        ("hidden_tiles_visited", "fori_loop(first,", "fori_loop(0,"),
        (
            "oldest_tile_missed",
            "fori_loop(first,",
            "fori_loop(jnp.maximum(i - window // block_size, 0),",
        ),
        ("oldest_tile_missed", "- window + 1, 0)", "- window + 3, 0)"),
        ("mask_in_tile_coordinates", "(i - j) * block_size + ", ""),
        (
            "not_finite?",
            "merge(state, summarise(s, tile(v, j)))",
            "merge(state, summarise(s, tile(v, j)))._replace(max=jnp.maximum(state.max, s.max(axis=1, keepdims=True)) + 0 * s.max(axis=1, keepdims=True))",
        ),
    ],
    "visible_tiles": [
        (
            "square_tiles_only",
            "sum(math.ceil(end / block_k) for end in range(block_q, length + 1, block_q))",
            "(length // block_q) * (length // block_q + 1) // 2",
        ),
        (
            "wrong_values?",
            "sum(math.ceil(end / block_k) for end in range(block_q, length + 1, block_q))",
            "(length // block_q) * (length // block_k + 1) // 2",
        ),
        ("diagonal_forgotten", "math.ceil", "math.floor"),
        ("nothing_skipped", "end / block_k", "length / block_k"),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)


REWORDED = [
    (
        "tiled_attention",
        ["jnp.exp(", "jnp.exp2(", "/ math.sqrt(d)", "* math.log2(math.e) / math.sqrt(d)"],
    ),
    ("tiled_attention", ["lax.map(sweep, q_tiles)", "jax.vmap(sweep)(q_tiles)"]),
    ("windowed_tiles", ["- window + 1, 0)", "- window, 0)"]),
    (
        "windowed_tiles",
        [
            "return merge(state, summarise(s, tile(v, j)))",
            "return lax.cond(jnp.isfinite(s + state.sum).any(), lambda: merge(state, summarise(s, tile(v, j))), lambda: state)",
        ],
    ),
]

test_a_solution_reworded_passes = each_passes(REWORDED)
