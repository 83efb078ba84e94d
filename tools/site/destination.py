"""Puts a site in its folder, in place of an earlier one, and deletes nothing of anyone else's."""

import filecmp
import shutil
from pathlib import Path

from flashlib.course.contents import FOLDERS
from tools.site import ROOT

MANIFEST = "flashlib-site.txt"
OLDER_MARK = "flashlib-course.css"  # sites made before there was a manifest have this
# Older sites held a copy of this, whatever its version, and it quotes the solutions.
_OLDER_SPOILER = "benchmarks/equivalent_mutants.toml"


def insist_on_room(site: Path) -> None:
    is_a_site = (site / MANIFEST).is_file() or (site / OLDER_MARK).is_file()
    is_free = not site.exists() or (site.is_dir() and not any(site.iterdir()))
    if not (is_free or is_a_site) or site.resolve() == ROOT.resolve():
        raise SystemExit(f"{site} holds something else; name an empty folder, or an earlier site")


def replace(site: Path, fresh: Path) -> None:
    """A file that was put beside an earlier site, such as a CNAME, stays."""
    insist_on_room(site)
    site.mkdir(parents=True, exist_ok=True)
    for name in _earlier_files(site):
        (site / name).unlink()
        for folder in Path(name).parents[:-1]:
            if not any((site / folder).iterdir()):
                (site / folder).rmdir()
    # First, so that a copy which is cut short can still be replaced.
    (site / MANIFEST).write_text("".join(f"{name}\n" for name in _files(fresh)), encoding="utf-8")
    shutil.copytree(fresh, site, dirs_exist_ok=True)


def _files(folder: Path) -> list[str]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return [path.relative_to(folder).as_posix() for path in paths]


def _earlier_files(site: Path) -> list[str]:
    if (site / MANIFEST).is_file():
        listed = set((site / MANIFEST).read_text(encoding="utf-8").splitlines())
        return [name for name in _files(site) if name in listed]
    return [name for name in _files(site) if _is_from_an_older_site(site, name)]


def _is_from_an_older_site(site: Path, name: str) -> bool:
    if name.endswith(".html"):
        return name == "index.html" or name.split("/")[0] in (*FOLDERS, "docs")
    is_a_copy = (ROOT / name).is_file() and filecmp.cmp(site / name, ROOT / name, shallow=False)
    return name in (OLDER_MARK, _OLDER_SPOILER) or (is_a_copy and not name.startswith(".git/"))
