import sys

import pytest

from tools import find_python


def fake_python(folder, name, script, asked_of_jaxlib=""):
    path = folder / name
    path.write_text(f'#!/bin/sh\ncase "$2" in *jaxlib*) {asked_of_jaxlib};; *) {script};; esac\n')
    path.chmod(0o755)
    return str(path)


def test_takes_the_newest_that_is_supported_and_works(tmp_path):
    scripts = {
        "a": "echo 11 9",
        "b": "echo 13 0",
        "c": "echo 12 4",
        "shim": "exit 127",
        "next": "echo 99 0",
    }
    pythons = [fake_python(tmp_path, name, script) for name, script in scripts.items()]
    assert find_python.newest([*pythons, str(tmp_path / "missing")]) == str(tmp_path / "b")


def test_a_python_that_cannot_have_jax_is_passed_over_or_else_explained(tmp_path):
    emulated = fake_python(tmp_path, "x86", "echo 13 0", "echo under Rosetta")
    native = fake_python(tmp_path, "arm", "echo 12 0")
    assert find_python.newest([emulated, native]) == native
    with pytest.raises(SystemExit, match="under Rosetta"):
        find_python.newest([emulated])


def test_an_intel_mac_is_sent_to_colab(tmp_path, monkeypatch):
    assert find_python.newest([sys.executable]) == sys.executable
    pretence = "import platform as p; p.system, p.machine = lambda: 'Darwin', lambda: 'x86_64'"
    (tmp_path / "sitecustomize.py").write_text(f"{pretence}; p.version = lambda: 'X86_64'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"(?s)Intel Macs.*Colab.*flashlib export"):
        find_python.newest([sys.executable])


def test_says_what_to_install_if_there_is_none(tmp_path):
    with pytest.raises(SystemExit, match=r"needs Python 3\.11"):
        find_python.newest([fake_python(tmp_path, "old", "echo 9 2")])
