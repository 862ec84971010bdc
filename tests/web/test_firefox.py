"""From the start to a saved model in the system's Firefox, over WebDriver BiDi. Playwright needs a build of its own."""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress
from itertools import count

import pytest
from colours import write_photos

from mvcn_fast._web.page import starting

ENTER, ESCAPE = "\ue007", "\ue00c"
# The middle of the first visible match that has this text, once the page is at rest.
FIND = """(selector, text) => {
  const has = (each) => each.checkVisibility() && !each.disabled && each.textContent.includes(text);
  const found = document.querySelector("main[aria-busy=false]") && [...document.querySelectorAll(selector)].find(has);
  found?.scrollIntoView({ block: "center" });
  const box = found?.getBoundingClientRect();
  return JSON.stringify(box ? { x: Math.round(box.x + box.width / 2), y: Math.round(box.y + box.height / 2) } : null);
}"""


class Tab:
    def __init__(self, socket):
        self._socket, self._ids, self.events = socket, count(), []
        self.call("session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": {"file": "dismiss"}}})
        self.call("session.subscribe", events=["log.entryAdded", "input.fileDialogOpened"])
        self.context = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(120)))["type"] == "event":
            self.events.append(message["params"])
        if message["type"] == "error":
            raise RuntimeError(message["message"])
        return message["result"]

    def find(self, selector, text=""):
        script = {"expression": f"({FIND})(...{json.dumps([selector, text])})", "target": {"context": self.context}}
        for _ in range(600):
            with suppress(RuntimeError):  # while the page loads anew
                if point := json.loads(self.call("script.evaluate", **script, awaitPromise=False)["result"]["value"]):
                    return point
            time.sleep(0.1)
        raise TimeoutError(f"no {selector} with {text!r}; the console has {self.events}")

    def click(self, selector, text=""):
        press = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform("pointer", [{"type": "pointerMove", **self.find(selector, text)}, *press])

    def type(self, text):
        self._perform("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def choose(self, button, files):
        self.click("button", button)
        while not (chooser := next((event for event in self.events if "element" in event), None)):
            self.events.append(json.loads(self._socket.recv(60))["params"])
        self.events.remove(chooser)
        self.call("input.setFiles", context=self.context, element=chooser["element"], files=list(map(str, files)))
        self.find("#toasts", f"Added {len(files)} photos")

    def _perform(self, kind, actions):
        self.call(
            "input.performActions", context=self.context, actions=[{"type": kind, "id": kind, "actions": actions}]
        )


@pytest.fixture
def tab(tmp_path_factory):
    if not (firefox := shutil.which("firefox-esr")):
        (pytest.fail if os.environ.get("MVCN_REQUIRE_BROWSER") == "1" else pytest.skip)("needs firefox-esr")
    from websockets.sync.client import connect

    command = [firefox, "--headless", "--remote-debugging-port=0", "--profile", tmp_path_factory.mktemp("profile")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stderr if "BiDi listening" in line).split()[-1]
            with connect(f"{address}/session", proxy=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()


def test_from_the_start_to_a_saved_model(serve, tab, models, mvcn, tmp_path, monkeypatch):
    monkeypatch.setattr(starting, "download_size", {}.get)
    shutil.copytree(models / "base", tmp_path / "mine")
    pink, blue = (sorted(write_photos(tmp_path, [name], 5).glob(f"{name}/*")) for name in ("pink", "blue"))
    server = serve(None, as_shipped=True)
    tab.call("browsingContext.navigate", context=tab.context, url=f"{server.address}/?token={server.token}")
    tab.click("button", "mine")
    tab.click("button", "Open my model")
    tab.find("[role=switch]:checked")
    tab.click("[placeholder='Name a new class']")
    tab.type(f"pink{ENTER}")
    tab.choose("Drop photos here", pink[:4])
    tab.find(".class", "4 photos · about")

    tab.click("nav a", "See")
    tab.find(".bars", "3 photos")
    tab.click("nav a", "Sort")
    tab.choose("Choose photos", unsorted := [pink[4], blue[4]])
    tab.click("[aria-label=pink] [role=option]")
    tab.type("v")
    tab.find(".why:has(img)", "answer: pink")
    tab.type(ESCAPE)
    tab.click(".actions button", "Confirm")
    tab.find(".dropzone", "1 photo to sort")

    tab.click("nav a", "Take away")
    tab.click("button", "Save")
    tab.find(".done", "Saved to")
    answers = mvcn("predict", "mine_taught", *unsorted, "--json")
    assert {answer["predictions"][0]["label"] for answer in answers} == {"pink", "blue"}
    assert not [event for event in tab.events if event.get("level") == "error"]
