"""Drives JupyterLab in headless Chromium."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import time

from playwright.sync_api import expect, sync_playwright

from flashlib.classroom import claims
from tools.sockets_plugin import new_address

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
PATIENCE_MS = 240_000
LESSON = "notebooks/03_online_softmax.ipynb"


@contextlib.contextmanager
def jupyterlab(python, folder, scratch, environment):
    """Serve `folder` on loopback, with settings of its own. Yields the address and the token."""
    token, runtime = secrets.token_hex(), scratch / "runtime"
    homes = {"JUPYTER_RUNTIME_DIR": runtime, "JUPYTER_CONFIG_DIR": scratch / "config"}
    homes["JUPYTER_DATA_DIR"] = scratch / "data"  # where saving records that a notebook is trusted
    # Draw every cell, and not only those in view. Ask the network for no news.
    settings = homes["JUPYTER_CONFIG_DIR"] / "lab/user-settings/@jupyterlab"
    for name, choices in {
        "notebook-extension/tracker": {"windowingMode": "none", "renderCellOnIdle": True},
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    }.items():
        (settings / name).parent.mkdir(parents=True)
        (settings / f"{name}.jupyterlab-settings").write_text(json.dumps(choices))
    (page_config := homes["JUPYTER_CONFIG_DIR"] / "labconfig/page_config.json").parent.mkdir()
    page_config.write_text('{"exposeAppInBrowser": true}')  # JupyterLab 3 loses the flag for this
    options = ["--ip=127.0.0.1", "--no-browser", "--allow-root", "--expose-app-in-browser"]
    options += [f"--KernelManager.{name}={x}" for name, x in new_address().items()]
    server = subprocess.Popen(
        [python, "-m", "jupyterlab", *options, "--LabApp.extension_manager=readonly"],
        cwd=folder,
        env=environment | homes | {"JUPYTER_TOKEN": token},
    )
    try:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not (address := address_once_listening(runtime)):
            assert server.poll() is None, "JupyterLab did not start"
            assert time.monotonic() < deadline, "JupyterLab never began to listen"
            time.sleep(0.2)
        yield address, token
    finally:
        server.terminate()
        server.wait()


def address_once_listening(runtime):
    """Jupyter writes its address to a file before it listens there."""
    for path in runtime.glob("jpserver-*.json"):
        with contextlib.suppress(OSError, ValueError):
            server = json.loads(path.read_text())
            socket.create_connection(("127.0.0.1", server["port"])).close()
            return server["url"]
    return None


@contextlib.contextmanager
def opened(notebook, python, folder, scratch, environment):
    with (
        jupyterlab(python, folder, scratch, environment | claims.STRICT) as (address, token),
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        page.goto(f"{address}lab/tree/{notebook}?token={token}")
        wait_for_the_kernel(page)
        yield page


def wait_for_the_kernel(page):
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
    )


def run_all(page):
    assert page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')") is not False
    cells = page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells")
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert not [o for cell in code for o in cell["outputs"] if o["output_type"] == "error"]


def move_the_slider(page):
    """Returns the new picture's alt text."""
    outputs = page.locator(".jp-OutputArea:has(.widget-vbox)").first
    figure = outputs.locator(".widget-vbox img")
    before = figure.get_attribute("alt"), figure.screenshot()
    handle = outputs.locator(".noUi-handle, .ui-slider-handle").first  # ipywidgets 8, and 7
    handle.press("ArrowRight")
    expect(figure).not_to_have_attribute("alt", before[0])
    assert figure.screenshot() != before[1]
    assert outputs.locator("img:visible").count() == 1
    return figure.get_attribute("alt")


def save_and_reopen(page):
    path = page.evaluate("jupyterapp.shell.currentWidget.context.path")
    wait_for_the_kernel(page)
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.evaluate("jupyterapp.shell.currentWidget.dispose()")
    page.evaluate(
        "async path => { await jupyterapp.commands.execute('docmanager:open', {path}) }", path
    )
    wait_for_the_kernel(page)


def assert_shows_only_the_picture(page, alt):
    outputs = page.locator(".jp-OutputArea:has(.flashlib-still)").first
    figure = outputs.locator("img")
    figure.scroll_into_view_if_needed()
    expect(figure).to_have_attribute("alt", alt)
    assert figure.is_visible()
    assert figure.evaluate("image => image.naturalWidth")
    expect(outputs).to_contain_text("model not found")  # JupyterLab has given up on the widget
    assert "widget" not in outputs.inner_text()  # and none of its words are visible


def run_move_and_reopen_a_lesson(python, folder, scratch, environment=os.environ):
    with opened(LESSON, python, folder, scratch, environment) as page:
        run_all(page)
        alt = move_the_slider(page)
        save_and_reopen(page)
        assert_shows_only_the_picture(page, alt)
