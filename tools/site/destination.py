"""Puts a site in its folder, in place of an earlier one, and deletes nothing of anyone else's."""

import shutil
from pathlib import Path

MANIFEST = "flashlib-site.txt"


def check_replaceable(site: Path) -> None:
    is_free = not site.exists() or (site.is_dir() and not any(site.iterdir()))
    if not (is_free or (site / MANIFEST).is_file()):
        raise SystemExit(f"{site} holds something else; name an empty folder, or an earlier site")


def replace(site: Path, fresh: Path) -> None:
    """A file that was put beside an earlier site, such as a CNAME, stays."""
    check_replaceable(site)
    site.mkdir(parents=True, exist_ok=True)
    (manifest := site / MANIFEST).touch()
    for name in set(manifest.read_text(encoding="utf-8").splitlines()) & set(_files(site)):
        (site / name).unlink()
        for folder in Path(name).parents[:-1]:
            if not any((site / folder).iterdir()):
                (site / folder).rmdir()
    # First, so that a copy which is cut short can still be replaced.
    manifest.write_text("".join(f"{name}\n" for name in _files(fresh)), encoding="utf-8")
    shutil.copytree(fresh, site, dirs_exist_ok=True)


def _files(folder: Path) -> list[str]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return [path.relative_to(folder).as_posix() for path in paths]
