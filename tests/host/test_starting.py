import os
import re
import subprocess
import sys
import tomllib
import types

import jax
import pytest

from flashlib import start
from flashlib.host import stack, starting, system
from tools.lessons import ROOT

STOCK = {"jax": "0.7.2", "jaxlib": "0.7.2", "libtpu": "0.0.21.1", "ipywidgets": "7.7.1"}
WORKING = [
    {"jax": "0.11.2", "jaxlib": "0.11.2", "libtpu": "0.0.50"},  # Colab's
    {"jax": "0.11.2", "jaxlib": "0.11.2", "libtpu": "0.0.46"},
    {"jax": "0.10.2", "jaxlib": "0.10.2", "libtpu": "0.0.42"},
    {"jax": "0.12.2", "jaxlib": "0.12.2", "libtpu": "0.0.55"},
]


@pytest.fixture
def pip(machine, monkeypatch):
    """Notes its commands, and installs the reference stack unless it has a complaint."""
    pip = types.SimpleNamespace(commands=[], complaint="", refuses_libtpu=False, lacks="?")

    def run(command, **_):
        pip.commands.append(command)
        asks_for_libtpu = any(word.startswith("jax[tpu]") for word in command)
        if complaint := "refused" if pip.refuses_libtpu and asks_for_libtpu else pip.complaint:
            return subprocess.CompletedProcess(command, 1, "", complaint)
        if any(word.startswith(pip.lacks) for word in command):
            return subprocess.CompletedProcess(command, 1, "", "No matching distribution")
        machine.install(**dict(w.split("==") for w in command if re.match("jax-cuda.*==", w)))
        if "uninstall" in command:
            machine.install(**dict.fromkeys(command[command.index("--yes") + 1 :]))
        elif "jax[tpu]==0.11.1" in command:
            machine.install(libtpu="0.0.46")
        elif asks_for_libtpu or "jax==0.11.2" in command:
            kept = {} if asks_for_libtpu else {"libtpu": stack.installed("libtpu")}
            added = {"jaxtyping": "0.3"} if "jaxtyping>=0.3" in command else {}
            machine.install(**stack.REFERENCE | added | kept)
        return subprocess.CompletedProcess(command, 0, "", "")

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(starting, "_replaced_while_loaded", set())
    monkeypatch.setattr(stack, "has_compiler", lambda: True)
    return pip


@pytest.mark.parametrize(
    ("variables", "ending"),
    [
        ([], "and memory compiled for one."),
        (["COLAB_RELEASE_TAG"], "v5e-1 TPU."),
        (["COLAB_RELEASE_TAG", "KAGGLE_KERNEL_RUN_TYPE"], "TPU v5e-8."),
    ],
)
def test_a_prepared_machine_gets_one_line_and_no_install(pip, variables, ending, capsys):
    os.environ.update(dict.fromkeys(variables, "x"))
    start()
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("No TPU is attached")
    assert line.endswith(ending)
    assert not pip.commands


def test_a_host_gets_the_matched_jax_and_keeps_its_widgets(machine, pip, monkeypatch):
    os.environ["COLAB_RELEASE_TAG"] = "x"
    machine.install(**STOCK, jaxtyping=None)
    monkeypatch.setattr(starting, "sys", types.SimpleNamespace(**vars(sys) | {"modules": {}}))
    start()
    (command,) = pip.commands
    assert command[-4:] == [
        "jax[tpu]==0.11.2",
        "libtpu==0.0.48",
        "jaxtyping>=0.3",
        "ipywidgets==7.7.1",
    ]


@pytest.mark.parametrize("stock", [STOCK, {"libtpu": "0.0.17"}, {"libtpu": None}])
def test_a_loaded_jax_needs_a_restart_however_often_the_cell_is_run(machine, pip, stock):
    os.environ["KAGGLE_KERNEL_RUN_TYPE"] = "x"
    machine.install(**stock)
    for _ in range(2):
        with pytest.raises(starting.NotReady, match=r"jax.* had already been loaded. Restart"):
            start()
    assert len(pip.commands) == 1


@pytest.fixture
def colab_without_libtpu(machine, pip, monkeypatch):
    os.environ["COLAB_RELEASE_TAG"] = "x"
    machine.install(**STOCK)
    pip.refuses_libtpu = True
    monkeypatch.setattr(starting, "sys", types.SimpleNamespace(**vars(sys) | {"modules": {}}))
    monkeypatch.setattr(stack, "has_compiler", lambda: bool(stack.installed("libtpu")))


@pytest.mark.usefixtures("colab_without_libtpu")
def test_where_libtpu_is_refused_the_lesson_goes_on_and_not_with_the_hosts_old_one(capsys):
    start()
    assert (stack.installed("jax"), stack.installed("libtpu")) == ("0.11.2", None)
    *_, refusal, last = capsys.readouterr().out.splitlines()
    assert "could not install libtpu" in refusal
    assert "from the recorded table" in last and "estimated for code that you change" in last


@pytest.mark.usefixtures("colab_without_libtpu")
def test_with_a_tpu_it_says_that_the_chip_cannot_be_used_and_why(monkeypatch, capsys):
    monkeypatch.setattr(system, "tpu_files", lambda: ["a chip"])
    start()
    assert "A TPU is attached, but JAX cannot use it without libtpu" in capsys.readouterr().out


def plugins(cuda, version):
    return {f"jax-{cuda}-plugin": version, f"jax-{cuda}-pjrt": version}


@pytest.mark.usefixtures("colab_without_libtpu")
@pytest.mark.parametrize(("cuda", "version"), [("cuda12", "0.7.2"), ("cuda13", "0.12.1")])
def test_a_gpus_plugin_moves_with_jaxlib_and_nvidias_libraries_stay(machine, pip, cuda, version):
    machine.install(**plugins(cuda, version))
    start()
    assert {name: stack.installed(name) for name in plugins(cuda, "")} == plugins(cuda, "0.11.2")
    asked = {word for command in pip.commands for word in command[1:] if "cuda" in word}
    assert asked == {f"{name}==0.11.2" for name in plugins(cuda, "")}


def test_a_plugin_that_alone_is_old_is_replaced_and_a_loaded_jax_needs_a_restart(machine, pip):
    os.environ["COLAB_RELEASE_TAG"] = "x"
    machine.install(**plugins("cuda12", "0.7.2"))
    with pytest.raises(starting.NotReady, match="Restart"):
        start()
    assert stack.installed("jax-cuda12-pjrt") == "0.11.2"


@pytest.mark.usefixtures("colab_without_libtpu")
def test_a_plugin_that_pip_cannot_get_costs_only_the_gpu(machine, pip, capsys):
    machine.install(**plugins("cuda12", "0.7.2"))
    pip.lacks = "jax-cuda12-plugin=="
    start()
    assert (stack.installed("jax"), stack.installed("jax-cuda12-pjrt")) == ("0.11.2", None)
    assert "%pip install jax-cuda12-plugin==0.11.2" in capsys.readouterr().out


@pytest.mark.parametrize("pair", WORKING)
def test_a_working_pair_is_left_alone_even_if_it_is_loaded(machine, pip, pair):
    os.environ["COLAB_RELEASE_TAG"] = "x"
    machine.install(**pair)
    start()
    assert not pip.commands


@pytest.mark.parametrize("refuses_libtpu", [False, True])
@pytest.mark.parametrize("pair", WORKING)
def test_beside_a_working_pair_only_what_is_missing_is_installed(
    machine, pip, pair, refuses_libtpu, capsys
):
    os.environ["COLAB_RELEASE_TAG"] = "x"
    machine.install(**pair, tqdm=None)
    pip.refuses_libtpu = refuses_libtpu
    start()
    (command,) = pip.commands
    assert {"tqdm>=4.66", f"jax=={pair['jax']}"} <= set(command)
    assert {name: stack.installed(name) for name in pair} == pair
    assert capsys.readouterr().out.startswith("Installing tqdm;")


def test_with_no_network_a_working_pair_stays_and_what_is_missing_is_named(machine, pip):
    os.environ["COLAB_RELEASE_TAG"] = "x"
    machine.install(**WORKING[0], jaxtyping=None)
    pip.complaint = "Connection refused"
    with pytest.raises(starting.NotReady, match="no network, so jaxtyping cannot be installed"):
        start()
    assert stack.installed("libtpu") == "0.0.50"


@pytest.mark.usefixtures("colab_without_libtpu")
@pytest.mark.parametrize("stock", [{"libtpu": "0.0.50"}, WORKING[-1]])
def test_a_libtpu_that_suits_the_new_jax_outlasts_a_failed_download(machine, stock):
    machine.install(**system.MODELS | stock)
    start(models=True)
    assert (stack.installed("jax"), stack.installed("libtpu")) == ("0.11.2", stock["libtpu"])


@pytest.mark.usefixtures("colab_without_libtpu")
@pytest.mark.parametrize("refuses_libtpu", [False, True])
@pytest.mark.parametrize("plugin", ["0.11.1", "0.7.2"])
def test_a_gpu_runtime_keeps_a_jax_that_will_do(machine, pip, refuses_libtpu, plugin):
    machine.install(jax="0.11.1", jaxlib="0.11.1", libtpu=None, **plugins("cuda13", plugin))
    pip.refuses_libtpu = refuses_libtpu
    start()
    assert set(map(stack.installed, ["jax", "jaxlib", *plugins("cuda13", "")])) == {"0.11.1"}
    assert bool(stack.installed("libtpu")) != refuses_libtpu


@pytest.mark.parametrize(("pair", "wanted"), [(WORKING[0], '"jax!='), (WORKING[-1], '"jax[tpu]!=')])
def test_the_cure_for_a_missing_extra_moves_libtpu_only_with_jax(machine, pair, wanted):
    machine.install(**pair)
    with pytest.raises(ImportError, match=re.escape(wanted)), system.needing_models():
        raise ImportError("no flax")


def test_a_gpu_that_jax_passes_over_is_named(pip, gpu, capsys):
    start()
    assert capsys.readouterr().out.startswith("JAX is not using this machine's GPU")


def test_a_learner_who_has_no_libtpu_is_not_sent_for_it(machine, pip):
    machine.install(jax=None, libtpu=None)
    with pytest.raises(starting.NotReady, match=r'%pip install "jax==0.11.2"$'):
        start()


def test_no_network_names_the_switch(machine, pip):
    os.environ["KAGGLE_KERNEL_RUN_TYPE"] = "x"
    machine.install(**STOCK)
    pip.complaint = "WARNING: Retrying after NewConnectionError\nERROR: No matching distribution"
    with pytest.raises(starting.NotReady, match=r"no network.*Settings > Internet"):
        start()


def test_nothing_is_installed_on_a_learners_own_machine(machine, pip):
    machine.install(jax=None, rich="12.1")
    with pytest.raises(starting.NotReady, match=r'%pip install "jax\[tpu\]==0.11.2" .* "rich>=13"'):
        start()
    assert not pip.commands


def test_the_extra_is_installed_on_a_host_and_named_elsewhere_only_when_asked_for(machine, pip):
    machine.install(**system.MODELS | {"flax": "0.11.2"})
    start()
    with pytest.raises(starting.NotReady, match=r'%pip install "flax>=0.12.8"$'):
        start(models=True)
    os.environ["COLAB_RELEASE_TAG"] = "x"
    start()
    assert not pip.commands
    start(models=True)
    assert {"flax>=0.12.8", "jax==0.11.2"} <= set(pip.commands[0])


@pytest.mark.parametrize("flax", [None, "0.12.12"])
def test_a_jax_that_flax_cannot_use_stops_only_the_notebooks_that_need_flax(machine, pip, flax):
    machine.install(
        **system.MODELS | {"flax": flax}, jax="0.12.2", jaxlib="0.12.2", libtpu="0.0.55"
    )
    start()
    with pytest.raises(starting.NotReady, match=r'(?s)with jax 0.12.2.*"jax\[tpu\]==0.11.2"'):
        start(models=True)
    machine.install(flax="0.13.0")  # of which we know nothing bad
    start(models=True)


def test_a_warning_is_taken_out_of_the_variables_and_addresses_are_left(pip, monkeypatch):
    monkeypatch.setattr(system, "tpu_files", lambda: ["a chip"])
    os.environ.update(TPU_WORKER_HOSTNAMES="WARNING: could not", TPU_WORKER_ADDRS="10.0.0.1:8471,b")
    start()
    assert "TPU_WORKER_HOSTNAMES" not in os.environ
    assert os.environ["TPU_WORKER_ADDRS"] == "10.0.0.1:8471,b"


@pytest.mark.parametrize(
    ("platform", "words"),
    [
        ("tpu", "Times will be measured"),
        ("gpu", "Plain JAX and flashlib.attention will be measured"),
    ],
)
def test_a_device_is_named(pip, monkeypatch, capsys, platform, words):
    chip = types.SimpleNamespace(platform=platform, device_kind="Chip")
    monkeypatch.setattr(jax, "local_devices", lambda: [chip] * 8)
    start()
    assert capsys.readouterr().out.startswith(f"Attached: 8 × Chip. {words}")


def test_a_tpu_that_is_taken_leaves_the_estimates(pip, monkeypatch, capsys):
    answers = [jax.local_devices()]

    def local_devices():
        monkeypatch.setattr(jax, "local_devices", answers.pop)
        raise RuntimeError("The TPU is already in use")

    monkeypatch.setattr(system, "tpu_files", lambda: ["a chip"])
    monkeypatch.setattr(jax, "local_devices", local_devices)
    start()
    assert "already in use), so times will be estimated for a v5e" in capsys.readouterr().out


def test_the_set_up_asks_for_what_the_package_does():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert {f"{name}>={oldest}" for name, oldest in stack.NEEDS.items()} <= {
        *project["dependencies"]
    }
    assert not [name for name in project["dependencies"] if "tpu" in name]
    assert project["optional-dependencies"]["tpu"][0].startswith(f"jax[tpu]>={stack.NEEDS['jax']};")
    extra = [f"{name}>={oldest}" for name, oldest in system.MODELS.items()]
    assert project["optional-dependencies"]["models"] == [*extra, f"jax!={system.CLASHING['jax']}"]
    pins = (ROOT / "constraints.txt").read_text(encoding="utf-8")
    for sign, python in ((">=", (3, 12)), ("<", (3, 11))):
        for name, version in stack.matched_jax(python).items():
            assert f'{name}=={version}; python_version {sign} "3.12"' in pins
