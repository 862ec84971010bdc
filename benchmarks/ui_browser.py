"""`mvcn ui` in its own process, and its page in Chromium."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

PATIENCE_MS = 3_600_000


@contextmanager
def page_for(model, workspace, *options, **context):
    """The page has the server's process id as `server_pid`."""
    command = [sys.executable, "-m", "mvcn_fast", "ui", model, "--no-browser", "--port", "0", "--workspace", workspace]
    with (
        subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as driver,
    ):
        try:
            address = server.stdout.readline().split()[-1]
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(**context)
            page.server_pid = server.pid
            page.set_default_timeout(PATIENCE_MS)
            page.goto(address)
            wait(page)
            yield page
        finally:
            server.terminate()


def wait(page):
    page.wait_for_function("() => document.querySelector('main').ariaBusy === 'false'", polling=200)


def go(page, step):
    page.get_by_role("navigation").get_by_role("link", name=step).click()
    page.get_by_role("heading", name=step, level=1).wait_for()
    wait(page)


def add_folder(page, folder):
    """Until the model has read it all."""
    page.evaluate("document.querySelector('#toasts').replaceChildren()")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a folder").click()
    chooser.value.set_files(folder)
    page.wait_for_function("() => document.querySelector('#toasts').textContent.includes('Added')", polling=200)
    wait(page)
