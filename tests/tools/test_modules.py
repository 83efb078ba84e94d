import pytest

from tools import modules

TAUGHT = modules.taught()


@pytest.mark.parametrize("path", TAUGHT, ids=lambda path: path.stem)
def test_each_module_is_its_lessons_finished_cells(path):
    source = path.read_text(encoding="utf-8")
    assert modules.updated(source, TAUGHT[path]) == source, "run `make modules`"


def test_every_module_that_says_it_is_a_lessons_is_taught():
    paths = modules.ROOT.glob("flashlib/*.py")
    assert {p for p in paths if p.read_text(encoding="utf-8").startswith('"""Lesson ')} == {*TAUGHT}


def test_an_edited_cell_replaces_its_function_and_nothing_else():
    source = "import x\n\n\n@x.wrap\ndef f():\n    return 1\n\n\ndef g():\n    pass\n"
    cells = modules.definitions("def f():\n    return 2\nprint(f())\ndef g():\n    pass")
    assert (
        modules.updated(source, cells)
        == "import x\n\n\ndef f():\n    return 2\n\n\ndef g():\n    pass\n"
    )


def test_a_function_that_no_lesson_teaches_is_an_error():
    with pytest.raises(ValueError, match="secret"):
        modules.updated("def secret():\n    pass\n", {})
