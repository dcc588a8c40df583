"""The notebooks in a real JupyterLab, driven by clicks in Chromium."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
import whole
from whole import KMEM, call

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")]
MINUTES = 60_000


@contextmanager
def lab(folder, notebook, env=()):
    """A page on which the notebook has been run from top to bottom, with the smoke profile."""
    from playwright.sync_api import sync_playwright

    if not (folder / "notebooks").exists():
        call(folder, *KMEM, "init", ".")
    path = folder / f"notebooks/{notebook}.ipynb"
    path.write_text(path.read_text().replace('profile = \\"quick\\"', 'profile = \\"smoke\\"'))
    settings = folder / "settings/@jupyterlab/notebook-extension/tracker.jupyterlab-settings"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(json.dumps({"windowingMode": "none"}))
    own = {"JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"), "JUPYTERLAB_WORKSPACES_DIR": str(folder / "spaces")}
    command = [sys.executable, "-m", "jupyterlab", "notebooks", "--no-browser", "--ip=127.0.0.1"]
    command += [
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        *["--allow-root"] * (os.geteuid() == 0),
    ]
    env = whole.environment(folder, dict(env) | own)
    server = subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True)
    try:
        found = next(
            m for line in server.stderr if (m := re.search(r"(http://127\.0\.0\.1:\d+/lab)(\?token=\w+)", line))
        )
        with sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1300, "height": 1000})
            page.goto(f"{found[1]}/tree/{path.name}{found[2]}&reset")
            page.get_by_text(re.compile(r"\| Idle")).wait_for(timeout=MINUTES)
            page.get_by_role("menuitem", name="Run", exact=True).click()
            page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
            ended = page.get_by_text(f"{notebook}: computed").or_(
                page.locator(".jp-OutputArea").get_by_text("Traceback")
            )
            ended.first.wait_for(timeout=6 * MINUTES)
            assert "Traceback" not in page.locator(".jp-Notebook").inner_text()
            yield page
    finally:
        server.terminate()
        server.communicate()


@pytest.mark.parametrize("notebook", whole.NOTEBOOKS[:-1])
def test_a_notebook_runs_when_it_is_opened_first(tmp_path, tiny_hub, notebook):
    with lab(tmp_path, notebook, tiny_hub):
        assert whole.summary(tmp_path / "runs/smoke")["notebooks"] == [notebook]


def test_the_coach_by_clicking(tmp_path):
    from playwright.sync_api import expect

    with lab(tmp_path, "07_your_stories") as page:
        draft = page.get_by_placeholder("Write your story here")
        draft.fill("A <b>person</b> sleeps, $x$.")
        expect(page.get_by_text("Missing: rest, tree.")).to_be_visible(timeout=MINUTES)
        page.locator(".widget-checkbox input").nth(1).click()
        page.get_by_role("button", name="Suggest three stories").click()
        expect(page.get_by_role("button", name="Use", exact=True)).to_have_count(3, timeout=MINUTES)
        page.get_by_role("button", name="Use", exact=True).first.click()
        expect(page.get_by_text("Every keyword is named.")).to_be_visible(timeout=MINUTES)
        draft.fill(edited := draft.input_value() + " The end.")
        page.get_by_role("button", name="Keep", exact=True).click()
        expect(page.get_by_text("Kept. kept.json holds 1.")).to_be_visible(timeout=MINUTES)
    assert json.loads((tmp_path / "kept.json").read_text())["cards"]["休"]["source"] == "edited"
    with lab(tmp_path, "07_your_stories") as page:
        expect(page.get_by_placeholder("Write your story here")).to_have_value(edited)
