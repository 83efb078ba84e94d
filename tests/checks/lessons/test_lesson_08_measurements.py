import flashlib
from tests.checks.verdicts import each_fails, each_passes
from tools import answers

WRONG = {
    "spill_length": [("off_by_one_step", "< 128", "<= 128")],
    "median_time": [
        (
            "not_median",
            "    call().block_until_ready()\n    times",
            "    clock(), call().block_until_ready(), clock()\n    times",
            "statistics.median",
            "min",
        ),
        ("not_sorted", "statistics.median(times)", "times[repeats // 2]"),
        ("timings_miscounted", "range(repeats)", "range(repeats - 1)"),
        (
            "clock_misread?",
            "    times = []",
            "    times, start = [], clock()",
            "        start = clock()\n",
            "",
        ),
        ("no_waiting", "        call().block_until_ready()", "        call()"),
        ("no_warm_up", "    call().block_until_ready()\n    times", "    times"),
        (
            "warm_up_not_awaited",
            "    call().block_until_ready()\n    times",
            "    call()\n    times",
        ),
        ("not_median", "statistics.median", "statistics.mean"),
    ],
    "choose_blocks": [
        ("too_slow", "    sizes = ", "    return 128, 128\n    sizes = "),
        ("out_of_vmem", "12 * 2**20", "48 * 2**20"),
        ("out_of_vmem", "256 + dim", "256 - dim"),
        ("block_does_not_divide", "    sizes = ", "    return 1024, 1024\n    sizes = "),
    ],
}

test_a_spoilt_solution_fails_with_its_diagnosis = each_fails(WRONG)


REWORDED = [
    ("median_time", ["    times = []", "    jax.block_until_ready(call())\n    times = []"])
]

test_a_solution_reworded_passes = each_passes(REWORDED)


def test_a_choice_of_blocks_that_may_not_fit_is_pointed_out(monkeypatch, capsys):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    bold = "    if (length, dim) == (6144, 768):\n        return 768, 1024\n    sizes = "
    flashlib.check("choose_blocks", answers.edited("choose_blocks", "    sizes = ", bold))
    said = capsys.readouterr().out
    assert "for 6,144 tokens and heads of 768" in said
    assert "too close to call" in said
