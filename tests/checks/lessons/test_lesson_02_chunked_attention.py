from tests.checks.verdicts import each_fails

SOFTMAX = "jax.nn.softmax(scores(q_chunk, k)) @ v"

WRONG = {
    "chunked_attention": [
        ("pieces_grow", "reshape(-1, chunk_size,", "reshape(8, -1,"),
        ("pieces_grow", "reshape(-1, chunk_size,", "reshape(chunk_size, -1,"),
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
            "wrong_keys_seen?",
            SOFTMAX,
            "jax.nn.softmax(scores(q_chunk, k[:-chunk_size])) @ v[:-chunk_size]",
        ),
        ("wrong_shape?", ".reshape(q.shape)", "[:-1].reshape(-1, q.shape[1])"),
        ("immutable", "    def one", "    q[0] = 0\n    def one"),
    ],
    "causal_chunks": [
        ("one_tile_only? wrong_keys_seen?", "<= start +", "<= 2 * start +"),
        ("mask_in_tile_coordinates", "start + ", ""),
        ("mask_off_by_one", "<= start", "< start"),
        ("mask_missing", "jnp.where(is_seen, s, -jnp.inf)", "s"),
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
    "largest_chunk": [
        ("rounded_up", "2 ** (rows.bit_length() - 1)", "2 ** math.ceil(math.log2(rows))"),
        ("off_by_a_factor?", " - 1)", ")"),
        ("off_by_a_factor?", "4 * heads", "2 * heads"),
        ("heads_forgotten", "heads * ", ""),
        ("not_power_of_two", "2 ** (rows.bit_length() - 1)", "rows"),
    ],
    "ragged_attention": [
        (
            "slice_clamped",
            "jnp.pad(q, ((0, -len(q) % chunk_size), (0, 0)))",
            "q",
            "out.reshape(padded.shape)",
            "out.reshape(-1, q.shape[1])",
        ),
        (
            "slice_clamped",
            "jnp.pad(q, ((0, -len(q) % chunk_size), (0, 0)))",
            "q",
            "q_start=start",
            "q_start=jnp.minimum(start, len(q) - chunk_size)",
            "out.reshape(padded.shape)",
            "out.reshape(-1, q.shape[1])",
        ),
        (
            "whole_matrix",
            "    padded =",
            "    if len(q) % chunk_size:\n        return jax.nn.softmax(scores(q, k, True)) @ v\n    padded =",
        ),
        (
            "reshape_size? whole_chunks_only?",
            "jnp.pad(q, ((0, -len(q) % chunk_size), (0, 0)))",
            "q",
        ),
        ("whole_chunks_only? wrong_shape?", "[: len(q)]", ""),
        ("mask_missing", "is_causal=True", "is_causal=False"),
        ("mask_in_tile_coordinates", "q_start=start", "q_start=0"),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)
