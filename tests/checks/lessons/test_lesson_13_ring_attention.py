from tests.checks.verdicts import each_fails

WRONG = {
    "fewest_queries": [
        ("sharing_forgotten", " * key_heads / heads", ""),
        ("off_by_a_factor?", "peak /", "2 * peak /"),
        ("not_rounded_up", "math.ceil", "math.floor"),
    ],
    "causal_ring": [
        (
            "accumulator_bf16",
            "        k, v = lax",
            "        state = state._replace(out=state.out.astype(v.dtype))\n        k, v = lax",
        ),
        ("source_reversed", "me - step", "me + step"),
        ("source_ignored", "me * len(q), source * len(k)", "0, 0"),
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
        ("accumulator_bf16", "lse[:, None]).T, d_out)", "lse[:, None]).T, d_out).astype(k.dtype)"),
        (
            "backward_softmax_per_tile",
            "jnp.exp(scores(q, k) - lse[:, None])",
            "jax.nn.softmax(scores(q, k))",
        ),
        ("sum_stays", "k, dv = lax.ppermute((k, dv)", "k = lax.ppermute(k"),
        (
            "not_home",
            "    return dv",
            "    return lax.ppermute(dv, 'chip', [(c, (c - 1) % chips) for c in range(chips)])",
        ),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)
