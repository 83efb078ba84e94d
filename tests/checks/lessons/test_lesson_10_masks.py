from tests.checks.verdicts import each_fails

WRONG = {
    "partial_tiles": [
        (
            "mask_built",
            "    rows, count",
            "    mask = np.tri(length) - np.tri(length, k=-window)\n    rows, count",
        ),
        ("full_tiles_counted", " and not (least >= 0 and most < window)", ""),
        ("far_edge_forgotten", "in range(rows)", "in range(1)"),
        ("window_off_by_one", "< window", "<= window"),
    ],
    "chat_ranges": [
        ("wrong_range?", "    return start", "    stop[ids == 0] = 1\n    return start"),
        ("not_integers", "len(ids)), int)", "len(ids)))"),
        ("wrong_range?", "places[0] + is_prompt", "is_prompt"),
        ("documents_leak", "start[places] = places[0]", "pass"),
        ("prompt_is_causal", "places[0] + is_prompt[places].sum()", "0"),
        ("padding_sees", " - {0}", ""),
        ("reply_off_by_one", "places + 1", "places"),
    ],
    "sparse_attention": [
        (
            "accumulator_bf16",
            "store(state_refs, merge(load(state_refs), summarise(s, v_ref[...])))",
            "merged = merge(load(state_refs), summarise(s, v_ref[...]))\n            store(state_refs, merged._replace(out=merged.out.astype(q.dtype).astype('float32')))",
        ),
        (
            "too_slow",
            "    d = q.shape[1]",
            "    d, table = q.shape[1], jnp.pad(table, ((0, 0), (0, 29)), constant_values=-1)",
            "jnp.maximum(t[i, step], 0)",
            "jnp.where(t[i, step] < 0, step % (len(k) // block_size), t[i, step])",
        ),
        ("gap_not_skipped", "table_ref[i, step] >= 0", "True"),
        ("block_not_fetched table_ignored", "jnp.maximum(t[i, step], 0)", "step"),
        (
            "map_out_of_range",
            "jnp.maximum(t[i, step], 0)",
            "jnp.where(t[i, step] < 0, 99, t[i, step])",
        ),
        ("map_out_of_range", "jnp.maximum(t[i, step], 0)", "t[i, step]"),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)
