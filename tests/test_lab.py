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


@pytest.mark.parametrize("notebook", whole.NOTEBOOKS)
def test_a_notebook_runs_when_it_is_opened_first(tmp_path, tiny_hub, notebook):
    with lab(tmp_path, notebook, tiny_hub):
        assert whole.summary(tmp_path / "runs/smoke")["notebooks"] == [notebook]


def brightness(element):
    """Of its text, from 0 to 255."""
    colour = element.evaluate("element => getComputedStyle(element).color")
    return min(map(int, re.findall(r"\d+", colour)[:3]))


def test_the_coach_by_clicking(tmp_path, tiny_hub):
    from playwright.sync_api import expect

    expect.set_options(timeout=MINUTES)
    theme = tmp_path / "settings/@jupyterlab/apputils-extension/themes.jupyterlab-settings"
    theme.parent.mkdir(parents=True)
    theme.write_text(json.dumps({"theme": "JupyterLab Dark"}))
    mine = "A <b>person</b> sleeps, $x$."
    with lab(tmp_path, "07_your_stories", tiny_hub) as page:
        coach = page.locator(".kmem-coach")
        draft = coach.get_by_placeholder("Write your story here")
        kanji = coach.get_by_label("Kanji", exact=True)
        expect(coach.get_by_text("In your export:")).to_be_visible()
        draft.press_sequentially(mine)
        expect(coach.get_by_text("Missing: rest, tree.")).to_be_visible()

        tick = coach.locator(".widget-checkbox").nth(1)
        was_ticked = tick.locator("input").is_checked()
        tick.locator("b").click()
        expect(tick.locator("input")).to_be_checked(checked=not was_ticked)

        kanji.fill("樺")
        kanji.press("Enter")
        expect(coach.get_by_text("樺 needs a meaning")).to_be_visible()
        expect(draft).to_have_value("")
        assert brightness(coach.get_by_text("樺 needs a meaning")) > 180 and brightness(tick.locator("b")) > 180
        kanji.fill("rest")
        kanji.press("Enter")
        coach.get_by_role("button", name="休 rest").click()
        expect(draft).to_have_value(mine)

        coach.get_by_role("button", name="Suggest three stories").dblclick()
        expect(coach.get_by_role("button", name="Use", exact=True)).to_have_count(3)
        coach.get_by_role("button", name="Use", exact=True).first.click()
        expect(coach.get_by_text("Every keyword is named.")).to_be_visible()
        expect(coach.get_by_text(f"Earlier: {mine}")).to_be_visible()
        edited = draft.input_value() + " The end."
        draft.fill(edited)
        coach.get_by_role("button", name="Keep", exact=True).dblclick()
        expect(coach.get_by_text("Kept. kept.json holds 1.")).to_be_visible()
        coach.locator(".widget-hbox", has_text="Earlier:").get_by_role("button", name="Restore").first.click()
        expect(draft).to_have_value(mine)
    saved = json.loads((tmp_path / "kept.json").read_text())
    assert (saved["cards"]["休"]["story"], saved["cards"]["休"]["source"]) == (edited, "edited")
    assert len(saved["offered"]["休"]) <= 6  # the notebook's three, and one click's
    with lab(tmp_path, "07_your_stories", tiny_hub) as page:
        expect(page.get_by_placeholder("Write your story here")).to_have_value(mine)
