import pytest

import flashlib
from tests.checks.verdicts import each_wrong_answer, failure_of
from tools import answers

WRONG = {
    "pallas_transpose": [
        ("block_not_transposed", "x_ref[...].T", "x_ref[...]"),
        ("map_out_of_range", "(j, i)", "(i, j)"),
        (
            "map_out_of_range",
            "lambda i, j: (i, j)",
            "lambda i, j: (i * block_size, j * block_size)",
        ),
        ("no_pallas", "    def kernel", "    return x.T\n    def kernel"),
        ("kernel_returns", "out_ref[...] = ", "return "),
        ("always_interpreted", "interpret=interpret", "interpret=True"),
        ("never_interpreted", "interpret=interpret", "interpret=False"),
        ("tiling_rule", "    block = ", "    block_size = 32\n    block = "),
    ],
    "pallas_row_sums": [
        ("not_reset", "pl.program_id(1) == 0", "False"),
        ("not_reset", "pl.program_id(1) == 0", "pl.program_id(1) + pl.program_id(0) == 0"),
        ("last_tile_only", "+=", "="),
        ("not_reset", "pl.program_id(1) == 0", "pl.program_id(0) == 0"),
        ("accumulator_bf16", "1), jnp.float32)", "1), x.dtype)", ".astype(jnp.float32)", ""),
        ("ref_dtype", ".astype(out_ref.dtype)", ""),
    ],
    "pallas_softmax": [
        (
            "softmax_per_tile",
            "(8, x.shape[1]), lambda i: (i, 0)",
            "(256, 1024), lambda i: (0, i)",
            "len(x) // 8",
            "x.shape[1] // 1024",
        )
    ],
}
TOO_DEAR = {
    "pallas_softmax": [
        ("out_of_vmem", "(8, x", "(64, x", "// 8", "// 64"),
        (
            "out_of_vmem",
            "(8, x",
            "(32, x",
            "// 8,),",
            "// 32,), compiler_params=pltpu.CompilerParams(vmem_limit_bytes=2**26),",
        ),
    ],
}


@each_wrong_answer(WRONG, by_the_compiler=TOO_DEAR)
def test_a_spoilt_solution_fails_with_its_diagnosis(name, mistakes, changes):
    failure = failure_of(name, answers.edited(name, *changes))
    assert set(failure.mistakes) == mistakes, failure


@pytest.mark.parametrize(
    ("name", "changes"), [("pallas_softmax", ["(8, x", "(16, x", "// 8", "// 16"])]
)
def test_a_solution_reworded_passes(name, changes, capsys):
    flashlib.check(name, answers.edited(name, *changes))
    assert capsys.readouterr().out.startswith(f"{name}: passed")
