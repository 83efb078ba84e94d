from tests.checks.verdicts import each_wrong_answer, failure_of
from tools import answers

WRONG = {
    "partial_tiles": [
        ("full_tiles_counted", " and not (least >= 0 and most < window)", ""),
        ("far_edge_forgotten", "in range(rows)", "in range(1)"),
        ("window_off_by_one", "< window", "<= window"),
    ],
    "chat_ranges": [
        ("documents_leak", "start[places] = places[0]", "pass"),
        ("prompt_is_causal", "places[0] + is_prompt[places].sum()", "0"),
        ("padding_sees", " - {0}", ""),
        ("mask_off_by_one", "places + 1", "places"),
    ],
    "sparse_attention": [
        ("gap_not_skipped", "table_ref[i, step] >= 0", "True"),
        ("table_ignored", "jnp.maximum(t[i, step], 0)", "step"),
        (
            "table_out_of_range",
            "jnp.maximum(t[i, step], 0)",
            "jnp.where(t[i, step] < 0, 99, t[i, step])",
        ),
        ("table_out_of_range", "jnp.maximum(t[i, step], 0)", "t[i, step]"),
    ],
}


@each_wrong_answer(WRONG)
def test_a_spoilt_solution_fails_with_its_diagnosis(name, mistakes, changes):
    failure = failure_of(name, answers.edited(name, *changes))
    assert set(failure.mistakes) == mistakes, failure
