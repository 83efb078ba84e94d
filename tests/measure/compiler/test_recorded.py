"""Which edits keep a program's recorded figures, and which lose them."""

import functools
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import flashlib
from flashlib import measure, pallas_basics
from flashlib.host import stack
from flashlib.measure import shaped
from flashlib.measure.compiler import recorded
from tests.measure.compiler.test_fingerprint import from_cell
from tests.measure.compiling import by_compiler, on_the_reference_stack, request_for

SQUARE = shaped(4096, 4096)
both_ways = pytest.mark.parametrize("fresh", [True, False], ids=["lowered", "indexed"])
# Raise these when rows are added, so that they are guarded too. Never change them otherwise.
GUARDED_ROWS = 551
THEIR_DIGEST = "26e4ba4553241a52374c2bab7c225f6b779ca5601b54f3f5be03639da038c1b7"


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")


def edited_matmul(*changes):
    source = Path(pallas_basics.__file__).read_text(encoding="utf-8")
    for old, new in changes:
        assert old in source
        source = source.replace(old, new)
    return functools.partial(from_cell(f"{source}\nf = pallas_matmul"), block_size=512)


def test_no_row_is_ever_changed_or_removed():
    _, *rows = (recorded.FOLDER / recorded.TABLE).read_text(encoding="utf-8").splitlines()
    assert hashlib.sha256("\n".join(rows[:GUARDED_ROWS]).encode()).hexdigest() == THEIR_DIGEST


def test_every_row_says_what_it_is_and_the_index_leads_only_to_rows():
    assert all(" on " in row["about"] for row in recorded.table().values())
    assert set(recorded._sources().values()) <= recorded.table().keys()
    assert stack.REFERENCE["jax"] == recorded.KEYED_WITH_JAX


@on_the_reference_stack
@both_ways
def test_a_renamed_kernel_keeps_its_figures(fresh):
    renamed = edited_matmul(("matmul_kernel", "product"), ("total_ref", "sum_so_far"))
    original = by_compiler(edited_matmul(), SQUARE, SQUARE, fresh=fresh)
    assert original.recorded and original.time
    assert by_compiler(renamed, SQUARE, SQUARE, fresh=fresh) == original


@both_ways
def test_a_changed_kernel_does_not_get_them(fresh):
    assert by_compiler(edited_matmul(), SQUARE, SQUARE, fresh=fresh).recorded
    changed = edited_matmul(("total_ref[...] +=", "total_ref[...] -="))
    reading = by_compiler(changed, SQUARE, SQUARE, fresh=fresh)
    assert not (reading.is_priced or reading.recorded or reading.footprint)
    assert "not priced" in repr(reading)
    assert "lowers for a v5e" in reading.failure.message


@on_the_reference_stack
def test_a_change_that_no_source_shows_does_not_get_them_either(monkeypatch):
    kernel = edited_matmul()
    monkeypatch.setattr(jnp, "zeros_like", jnp.ones_like)
    assert not by_compiler(kernel, SQUARE, SQUARE).is_priced


def figures_after(tmp_path, file, old, new):
    """Whether flashlib.attention is priced, when lowered and by the index, in an edited package."""
    package = shutil.copytree(Path(flashlib.__file__).parent, tmp_path / "flashlib")
    for path in package.glob(file):
        path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    assert any(new in path.read_text(encoding="utf-8") for path in package.glob(file))
    code = (
        "from flashlib.measure import *\n"
        "for fresh in (True, False):\n"
        "    row = price_version('flashlib', Workload(1024), fresh=fresh, using='compiler')\n"
        "    failure = row.reading.failure\n"
        "    print(failure.kind if failure else 'priced')"
    )
    return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()


def test_a_plan_with_two_fields_swapped_does_not_get_them(tmp_path):
    fields = "    tile_keys: int\n", "    tile_queries: int\n"
    found = figures_after(tmp_path, "kernels/plan.py", "".join(fields), "".join(fields[::-1]))
    assert found == ["unavailable"] * 2


@on_the_reference_stack
def test_a_plan_with_a_field_renamed_keeps_them(tmp_path):
    assert figures_after(tmp_path, "kernels/*.py", "tile_keys", "keys_a_tile") == ["priced"] * 2


def test_renaming_what_is_no_part_of_the_program_keeps_them_on_any_jax(tmp_path):
    assert figures_after(tmp_path, "measure/**/*.py", "Request", "Question") == ["priced"] * 2


def test_another_jax_gets_the_figures_from_the_index(monkeypatch):
    monkeypatch.setattr(jax, "__version__", "9.9.9")
    assert by_compiler(edited_matmul(), SQUARE, SQUARE).recorded


def test_another_jax_makes_no_key_since_its_keys_could_confuse_two_programs(monkeypatch):
    monkeypatch.setattr(jax, "__version__", "9.9.9")
    request = request_for(jnp.tanh, shaped(24, 128))
    assert recorded.look_up(request, in_detail=False, trusts_index=False).program is None


def test_a_row_without_its_steps_is_not_given_as_an_empty_program():
    with pytest.raises(RuntimeError, match="not in the recorded table"):
        measure.operations(edited_matmul(), SQUARE, SQUARE)


@pytest.mark.parametrize("content", ["", '{"format": 3}', '{"format": 2}\n{"prog'])
def test_a_damaged_table_is_an_error_and_not_a_verdict(content, tmp_path, monkeypatch):
    shutil.copy(recorded.FOLDER / recorded.INDEX, tmp_path)
    (tmp_path / recorded.TABLE).write_text(content)
    monkeypatch.setattr(recorded, "FOLDER", tmp_path)
    monkeypatch.setattr(recorded, "table", recorded.table.__wrapped__)
    with pytest.raises(OSError, match="install flashlib-course again"):
        measure.price_version("naive", measure.Workload(512))
