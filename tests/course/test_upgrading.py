import json
import subprocess

import pytest

from flashlib.cli.main import main
from flashlib.course import contents, upgrading
from tools.lessons import ROOT

OLD = {f"notebooks/{name}.ipynb": b"old\n" for name in ("a", "b", "c", "d")}
NEW = OLD | {f"notebooks/{name}.ipynb": b"new\n" for name in ("a", "b", "e")}


def notebooks_in(folder):
    return {path.stem: path.read_bytes() for path in (folder / "notebooks").iterdir()}


def listed_under(heading, printed):
    lines = printed.split(heading)[1].splitlines()[1:]
    return [line[-7] for line in lines[: [*(x[0] == " " for x in lines), False].index(False)]]


def test_untouched_files_are_refreshed_and_changed_ones_never(tmp_path, capsys):
    upgrading.update(OLD, tmp_path)
    for name in "bc":
        (tmp_path / f"notebooks/{name}.ipynb").write_bytes(b"old\n ")
    capsys.readouterr()
    upgrading.update(NEW, tmp_path)
    printed = capsys.readouterr().out
    expected = {"a": b"new\n", "b": b"old\n ", "c": b"old\n ", "d": b"old\n", "e": b"new\n"}
    assert notebooks_in(tmp_path) == expected
    assert listed_under("Brought up to date", printed) == ["a"]
    assert listed_under("may have a newer version", printed) == ["b"]
    assert listed_under("has no newer version", printed) == ["c"]

    upgrading.update(dict.fromkeys(NEW, b"newer"), tmp_path)
    assert notebooks_in(tmp_path) == expected | dict.fromkeys("ade", b"newer")


def test_a_change_that_is_undone_no_longer_holds_a_file_back(tmp_path):
    upgrading.update(OLD, tmp_path)
    (path := tmp_path / "notebooks/a.ipynb").write_bytes(b"mine")
    upgrading.update(NEW, tmp_path)
    path.write_bytes(b"old\r\n")
    upgrading.update(NEW, tmp_path)
    assert path.read_bytes() == b"new\n"


def test_with_no_receipt_a_file_that_differs_is_the_learners(tmp_path):
    upgrading.update(OLD, tmp_path)
    (tmp_path / upgrading.RECEIPT).unlink()
    upgrading.update(NEW, tmp_path)
    assert notebooks_in(tmp_path)["a"] == b"old\n"


def test_a_link_and_a_folder_in_a_files_place_are_left(tmp_path):
    upgrading.update(OLD, tmp_path)
    link, folder = (tmp_path / f"notebooks/{name}.ipynb" for name in "ab")
    link.symlink_to(link.rename(tmp_path / "elsewhere"))
    folder.unlink()
    folder.mkdir()
    upgrading.update(NEW, tmp_path)
    assert link.is_symlink() and link.read_bytes() == b"old\n" and folder.is_dir()


def test_an_update_that_fails_half_way_keeps_a_true_receipt(tmp_path):
    (tmp_path / "docs").write_text("in the way")
    with pytest.raises(OSError, match="name another DIR"):
        upgrading.update(OLD | {"docs/page.md": b""}, tmp_path)
    upgrading.update(NEW, tmp_path)
    assert notebooks_in(tmp_path)["a"] == b"new\n"


@pytest.mark.parametrize(
    ("receipt", "cause"),
    [
        *[(text, "is damaged") for text in ("", "[]", "{}", '{"format": 1, "files": 3}')],
        (json.dumps({"format": 2, "files": {}}), "a later flashlib"),
    ],
)
def test_a_receipt_that_cannot_be_read_changes_nothing(receipt, cause, tmp_path, capsys):
    (tmp_path / upgrading.RECEIPT).write_text(receipt)
    assert main(["lab", str(tmp_path), "--copy-only"]) == 2
    assert cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == [receipt]


def test_a_copy_of_the_first_release_which_has_no_receipt_is_refreshed(tmp_path):
    archive = subprocess.run(
        ["git", "archive", "3404c48", *contents.FOLDERS], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip("this clone lacks the first release's commit")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    answered = tmp_path / "exercises/01_naive_attention.ipynb"
    mine = answered.read_bytes().replace(b"raise NotImplementedError", b"return 1", 1)
    answered.write_bytes(mine)
    assert main(["lab", str(tmp_path), "--copy-only"]) == 0
    differ = [n for n, now in contents.notebooks().items() if (tmp_path / n).read_bytes() != now]
    assert differ == ["exercises/01_naive_attention.ipynb"]
    assert answered.read_bytes() == mine


def test_a_receipt_in_format_1_is_read(tmp_path):
    digest = "01d09d19c2139a46aebfb577780d123d7396e97201bc7ead210a2ebff8239dee"
    (tmp_path / ".flashlib-receipt.json").write_text(
        json.dumps({"format": 1, "files": {"a.md": digest}})
    )
    (tmp_path / "a.md").write_bytes(b"old\n")
    upgrading.update({"a.md": b"new\n"}, tmp_path)
    assert (tmp_path / "a.md").read_bytes() == b"new\n"
