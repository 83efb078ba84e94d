from tests.checks.verdicts import each_fails

WRONG = {
    "mxu_cycles": [
        ("off_by_a_factor?", "2 * queries", "4 * queries"),
        ("off_by_a_factor?", "(4 * ", "("),
        ("head_not_padded", "128 * math.ceil(dim / 128)", "dim"),
    ],
    "turned_attention": [
        ("keep_unscaled", "(m - new_max) * factor", "m - new_max"),
        ("lse_units", "m / math.sqrt(d)", "m"),
    ],
    "fastest_attention": [
        ("mask_off_by_one", "<= i + query", "<= i + query + 1"),
        (
            "wrong_keys_seen?",
            "range(0, i + 256, 128)]",
            "range(0, i + 256, 128) if j < 512 or j >= i]",
        ),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)
