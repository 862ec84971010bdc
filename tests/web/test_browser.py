"""The page in Chromium."""

import json
import os
import shutil
import threading
import zipfile
from dataclasses import replace

import pytest
from colours import photo, write_photos

from mvcn_fast import Classifier
from mvcn_fast._fastai.monitoring import ShowProgress
from mvcn_fast._solver import estimates
from mvcn_fast._web.page import starting

NAME = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def playwright():
    try:
        from playwright import sync_api
    except ImportError:
        sync_api = None
    if not (sync_api and shutil.which("chromium")):
        (pytest.fail if os.environ.get("MVCN_REQUIRE_BROWSER") == "1" else pytest.skip)("needs playwright and chromium")
    sync_api.expect.set_options(timeout=60_000)
    return sync_api


@pytest.fixture(scope="module")
def browser(playwright):
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=camera)


@pytest.fixture
def expect(playwright):
    return playwright.expect


@pytest.fixture
def open_tab(browser):
    """A test fails on any script error, alert, breach of the content policy or request to another address."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(120_000)

        def open_at(server, step="teach"):
            tab = context.new_page()
            tab.on("pageerror", faults.append)
            tab.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
            tab.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
            tab.on("request", lambda request: request.url.startswith(server.address) or faults.append(request.url))
            tab.goto(f"{server.address}/?token={server.token}#{step}")
            return tab

        yield open_at
    assert not faults


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def choose(tab, button, files):
    with tab.expect_file_chooser() as chooser:
        tab.get_by_role("button", name=button).click()
    chooser.value.set_files(files)


def drop(tab, target, paths):
    """As from a file manager, which a script's own events cannot imitate for folders."""
    wait(tab)  # or the target may be drawn anew on the way
    target.scroll_into_view_if_needed()
    box, devtools = target.bounding_box(), tab.context.new_cdp_session(tab)
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "data": data})


def go(tab, step):
    tab.get_by_role("navigation").get_by_role("link", name=step).click()
    tab.get_by_role("heading", name=step, level=1).wait_for()
    wait(tab)


def wait(tab):
    tab.wait_for_selector("main[aria-busy=false]")


def files(folder, colour, indices):
    folder.mkdir(parents=True, exist_ok=True)
    for index in indices:
        photo(colour, index).save(folder / f"{colour} {index}.png")
    return sorted(folder.glob(f"{colour} *"))


def test_from_the_start_to_a_saved_model(serve, open_tab, expect, models, mvcn, tmp_path, monkeypatch):
    monkeypatch.setattr(starting, "download_size", {"siglip": 813_000_000}.get)
    tab = open_tab(serve(None, as_shipped=True))
    expect(tab.get_by_role("region", name="I have no model yet")).to_contain_text("813 MB")
    tab.get_by_label("Its folder, file or name").fill(str(models / "base"))
    press(tab, "Open my model")
    expect(tab.get_by_role("switch", name="Help from a general model")).to_be_checked()
    tab.get_by_label("Name a new class").fill("pink")
    press(tab, "Add class")
    choose(tab, "Drop photos here", files(tmp_path, "pink", range(4)))
    expect(tab.get_by_role("region", name="pink")).to_contain_text("4 photos · about")

    go(tab, "See")
    expect(tab.get_by_role("region", name="Have I done enough?").locator("li").last).to_contain_text("3 photos")
    go(tab, "Sort")
    choose(tab, "Choose photos", unsorted := files(tmp_path / "inbox", "pink", [8]) + files(tmp_path, "blue", [8]))
    expect(tab.locator("#toasts")).to_contain_text("Added 2 photos")
    tab.get_by_role("listbox", name="pink").get_by_role("option").click()
    tab.keyboard.press("v")
    expect(tab.get_by_role("region", name="Why this answer").locator("img[alt^=pink]")).to_have_count(3)
    press(tab.get_by_role("dialog"), "Close")
    tab.locator(".actions").get_by_role("button", name="Confirm").click()
    expect(tab.get_by_role("option")).to_have_count(1)

    go(tab, "Take away")
    tab.get_by_label("Folder", exact=True).fill("mine")
    press(tab, "Save")
    expect(tab.get_by_role("region", name="Save the model")).to_contain_text(f"mvcn serve {tmp_path / 'mine'}")
    answers = mvcn("predict", "mine", *unsorted, "--json")
    assert {answer["predictions"][0]["label"] for answer in answers} == {"pink", "blue"}

    tab = open_tab(serve(None))
    press(tab, "Resume")
    expect(tab.get_by_role("region", name="pink")).to_contain_text("5 photos")


def test_the_camera_teaches_in_bursts_and_tries_the_model(serve, open_tab, expect):
    server = serve()
    server.step("name", name="toy")
    tab = open_tab(server)
    press(tab, "Teach toy from the camera")
    card = tab.locator(".class")
    for text in ("photos", "% right"):
        assert "% right" not in card.text_content()
        press(tab, "Take 8 photos")
        expect(card).to_contain_text(text)
        expect(tab.locator("#toasts")).to_contain_text("Added")
        server.settled()
    camera = tab.locator("video").evaluate_handle("(video) => video.srcObject")
    tab.keyboard.press("Escape")
    go(tab, "See")
    assert not camera.evaluate("(stream) => stream.active")
    photos = server.photos()
    press(tab, "Try it on the camera")
    expect(tab.locator(".live strong").first).to_have_text("toy")
    assert server.photos() == photos and len(photos["toy"]) > 8


def test_one_key_moves_a_suspect_photo_or_keeps_it(serve, open_tab, expect, monkeypatch):
    def contradicted(memory, left_out):  # however unsure a model this small is
        return [(at, row, 1.0) for at, row in enumerate(left_out.argmax(1).tolist()) if row != memory.labels[at]]

    monkeypatch.setattr(estimates, "suspects", contradicted)
    server = serve()
    for colour, other in (("pink", "white"), ("white", "pink")):
        server.add("teach", colour, range(8))
        server.add("teach", other, [9], label=colour)
    tab = open_tab(server, "see")
    for count, key in ((2, "k"), (1, "m")):
        expect(tab.locator(".suspect")).to_have_count(count)
        wait(tab)
        tab.wait_for_timeout(400)  # a quicker key is ignored
        tab.keyboard.press(key)
    expect(tab.locator(".suspect")).to_have_count(0)
    assert sorted(map(len, server.photos().values())) == [8, 10]


def test_teach(serve, open_tab, expect, tmp_path):
    server = serve()
    tab, other = open_tab(server), open_tab(server)
    tab.bring_to_front()
    tab.get_by_label("Name a new class").fill(NAME)
    press(tab, "Add class")
    card = tab.get_by_role("region", name=NAME)
    (tmp_path / f"{NAME}.jpg").write_text("no photo")
    drop(tab, card, [*files(tmp_path, "pink", range(4)), tmp_path / f"{NAME}.jpg"])
    expect(tab.locator("#banners")).to_contain_text(f"{NAME}.jpg: not an image")
    expect(card.locator("img")).to_have_count(4)
    expect(card.locator("img").first).to_have_js_property("naturalWidth", 48)
    expect(card).to_contain_text("% right")
    press(card, "Remove pink 0.png")
    expect(card.locator("img")).to_have_count(3)

    drop(tab, tab.locator(".dropzone"), [write_photos(tmp_path / "more", ["white", "007"])])
    expect(tab.locator(".class img")).to_have_count(11)
    tab.get_by_label("Search the classes").fill("RE")
    expect(tab.locator(".classes li")).to_have_text(["red", "green"])
    choose(tab, "Add photos of red", files(tmp_path, "red", [0]))
    expect(tab.get_by_role("region", name="red")).to_contain_text("1 photo")
    for name in ("red", "green"):
        tab.get_by_role("checkbox", name=name).check()
    press(tab, "Merge")
    tab.get_by_role("dialog").get_by_label("Name").fill("warm")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("dialog")).to_contain_text("can lose their photos")
    tab.keyboard.press("Escape")
    press(tab.get_by_role("region", name="red"), "Rename red")
    tab.get_by_role("dialog").get_by_label("Name").fill("warm")
    tab.keyboard.press("Enter")
    press(tab, "Rename warm")
    tab.get_by_role("dialog").get_by_label("Name").fill("white")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("dialog")).to_contain_text("Two classes would be called")
    tab.keyboard.press("Escape")
    press(tab, "Remove the class 007")
    press(tab.get_by_role("dialog"), "Remove")
    tab.get_by_role("switch").check()

    other.bring_to_front()
    expect(other.get_by_role("switch")).to_be_checked()
    expect(other.locator(".class h2")).to_have_text([NAME, "white", "warm"])
    press(other, "History")
    press(other.get_by_role("listitem").filter(has_text="Remove “007”"), "Undo")
    tab.reload()
    expect(tab.get_by_role("region", name="007").locator("img")).to_have_count(4)


def test_a_download_with_a_table(serve, open_tab, expect, tmp_path):
    tab = open_tab(serve())
    for colour in ("pink", "white"):
        files(tmp_path / "download/train", colour, range(2))
    rows = [f"{colour} {index}.png,{colour} é,0,0,30,30" for colour in ("pink", "white") for index in range(2)]
    (tmp_path / "download/train/labels.csv").write_text("\n".join(["file,class,x1,y1,x2,y2", *rows]), "utf-8")
    (tmp_path / "download/README.txt").touch()
    drop(tab, tab.locator(".dropzone"), [tmp_path / "download"])
    expect(tab.locator(".class img")).to_have_count(4)
    assert sorted(tab.locator(".class h2").all_text_contents()) == ["pink é", "white é"]  # uploads overtake each other
    expect(tab.locator(".class img").first).to_have_js_property("naturalWidth", 30)


def test_see(serve, open_tab, expect, tmp_path):
    server = serve()
    server.add("teach", "pink")
    tab = open_tab(server, "see")
    expect(tab.locator(".next")).to_contain_text("Next:")
    expect(tab.get_by_role("row", name="pink")).to_contain_text("%")
    for label, colour in {"pink": "pink", "red": "red", "green": "blue"}.items():
        files(tmp_path / "test" / label, colour, [11])
    choose(tab, "Choose a folder", tmp_path / "test")
    rows = tab.get_by_role("region", name="Before and after").locator("tbody tr")
    expect(rows).to_have_text(["green 10%0%", "pink new1–100%", "red 1100%100%"])
    wrong = tab.get_by_role("region", name="Wrong photos")
    expect(wrong.locator("figcaption")).to_have_text(["greentaken for blue"])
    wrong.locator("img").click()
    expect(tab.locator(".preview")).to_have_js_property("naturalWidth", 48)
    press(tab, "Remove")
    expect(wrong).to_contain_text("0 wrong answers")
    expect(tab.get_by_role("heading", level=2).first).to_have_text("Measured on test photos")
    expect(tab.get_by_text("should get the right answer")).to_be_hidden()


def test_sort(serve, open_tab, expect, tmp_path):
    server = serve()
    tab = open_tab(server, "sort")
    for colour, count in {"blue": 30, "green": 5, "pink": 6}.items():
        files(tmp_path / "inbox", colour, range(count))
    choose(tab, "Choose a folder", tmp_path / "inbox")
    expect(tab.locator("#toasts")).to_contain_text("Added 41 photos")
    server.settled()
    expect(tab.locator(".toolbar")).to_contain_text("cannot yet tell")
    expect(tab.get_by_role("slider")).to_have_count(0)

    press(tab, "Missing classes?")
    alike = tab.locator(".group").first
    expect(alike.locator("img[alt*=pink]")).to_have_count(6)
    for at, keys in ((0, []), (3, ["Shift"])):
        alike.locator("[data-photo]:has([alt*=pink])").nth(at).click(modifiers=keys)
    press(tab.locator(".actions"), "Correct")
    tab.keyboard.type("pink\n")
    press(tab, "By class")
    pink, blue = (tab.get_by_role("listbox", name=name).get_by_role("option") for name in ("pink", "blue"))
    expect(pink).to_have_count(2)
    expect(blue).to_have_count(17)
    press(tab, "+13")

    blue.first.focus()
    for key in ("Space", "Shift+ArrowRight", "Shift+ArrowRight", "Enter"):
        tab.keyboard.press(key)
    expect(blue).to_have_count(27)
    assert len(server.photos()["blue"]) == 3
    tab.keyboard.press("a")
    expect(tab.locator(".actions")).to_contain_text("27 selected")
    tab.keyboard.press("Control+z")
    expect(blue).to_have_count(30)

    tab.set_viewport_size({"width": 360, "height": 700})
    for step in ("Teach", "See", "Sort", "Take away"):
        go(tab, step)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_slider_sets_unknown_photos_apart(serve, backbone, open_tab, expect):
    server = serve(backbone)
    for colour in ("red", "pink"):
        server.add("teach", colour)
    for colour in ("red", "green"):
        server.add("unsorted", colour, [9])
    assert [each["name"] for each in server.view("sort")["photos"] if each["isUnknown"]] == ["green 9.png"]
    tab = open_tab(server, "sort")
    for level, count in (("3", 1), ("0", 2)):
        tab.get_by_role("slider").fill(level)
        expect(tab.get_by_role("option")).to_have_count(count)


def test_take_away(serve, open_tab, expect, mvcn, tmp_path):
    onnx = pytest.importorskip("onnx")
    server = serve()
    server.add("teach", "pink", label=NAME)
    tab = open_tab(server, "take")
    expect(tab.locator("pre").last).to_contain_text("mvcn add")
    tab.get_by_label("Folder", exact=True).fill("mine")
    press(tab, "Save")
    expect(tab.locator(".done")).to_contain_text("Saved to")
    assert mvcn("predict", "mine", *files(tmp_path, "pink", [9]), "--json")[0]["predictions"][0]["label"] == NAME
    press(tab, "Save")
    press(tab.get_by_role("dialog"), "Replace")
    expect(tab.get_by_role("dialog")).to_have_count(0)

    with tab.expect_download() as table:
        tab.get_by_role("link", name="Download CSV").click()
    assert table.value.path().read_text().count(NAME) == 4
    with tab.expect_download() as folders:
        tab.get_by_role("link", name="Download the folders").click()
    assert len(zipfile.ZipFile(folders.value.path()).namelist()) == 4
    with tab.expect_download(timeout=300_000) as model:
        press(tab, "Download ONNX")
    notes = {note.key: note.value for note in onnx.load(model.value.path()).metadata_props}
    assert json.loads(notes["labels"]) == ["blue", "green", "red", NAME]
    tab.reload()
    expect(tab.get_by_role("row", name="The ONNX file")).to_contain_text("MB")
    with tab.expect_download() as again:
        tab.get_by_role("link", name="Download this file again").click()
    assert [each.name for each in onnx.load(again.value.path()).graph.input] == ["photo"]


def test_retraining_shows_its_epochs_and_outlasts_the_tab(serve, open_tab, expect, jobs_in_threads, monkeypatch):
    may_end, retrain = threading.Event(), Classifier.retrain

    def brief_and_worse(*arguments, **options):
        model = retrain(*arguments, epochs=2, **options)
        return replace(model, report=replace(model.report, is_worse=True))

    monkeypatch.setattr(ShowProgress, "after_fit", lambda _: may_end.wait(120), raising=False)
    monkeypatch.setattr(Classifier, "retrain", brief_and_worse)
    server = serve()
    server.add("teach", "pink", label=NAME)
    assert not server.view("take")["suggestsRetraining"]
    for colour in ("pink", "red", "green", "blue"):
        server.add("teach", colour, range(4, 24), label=NAME if colour == "pink" else colour)
    tab = open_tab(server, "see")
    tab.locator(".next").filter(has_text="retrain").get_by_role("link").click()
    card = tab.get_by_role("region", name="Retrain the whole network")
    expect(card.get_by_text("Suggested")).to_be_visible()
    card.get_by_role("textbox").fill("<b>whole")
    press(card, "Retrain")
    expect(tab.locator("#banners")).to_contain_text("Retraining: epoch 2 of 2, under a minute left")
    tab.close()

    tab = open_tab(server, "take")
    card = tab.get_by_role("region", name="Retrain the whole network")
    expect(card).to_contain_text("You can close this page")
    expect(card.get_by_role("button", name="Retrain")).to_be_disabled()
    may_end.set()
    expect(card.get_by_role("status")).to_contain_text("<b>whole")
    expect(card.get_by_role("row", name="New classes")).to_have_text("New classes100%100%")
    expect(card).to_contain_text("clearly worse")
    assert Classifier.load("<b>whole").predict(photo("pink", 50)).label[0] == NAME
