"""The four steps in Chromium."""

import json
import os
import shutil

import pytest
from colours import photo, write_photos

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
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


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
    expect(tab.locator(".class h2")).to_have_text(["pink é", "white é"])
    expect(tab.locator(".class img")).to_have_count(4)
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
    expect(wrong).to_contain_text("0 wrong photos")


def test_sort(serve, open_tab, expect, tmp_path):
    server = serve()
    tab = open_tab(server, "sort")
    for colour, count in {"blue": 30, "green": 5, "pink": 6}.items():
        files(tmp_path / "inbox", colour, range(count))
    choose(tab, "Choose a folder", tmp_path / "inbox")
    expect(tab.locator("#toasts")).to_contain_text("Added 41 photos")
    server.settled()
    tab.get_by_role("slider").fill("0")

    press(tab, "Unknown")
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


def test_take_away(serve, open_tab, expect, mvcn, tmp_path):
    onnx = pytest.importorskip("onnx")
    server = serve()
    server.add("teach", "pink", label=NAME)
    tab = open_tab(server, "take")
    expect(tab.locator("pre")).to_contain_text("mvcn add")
    tab.get_by_label("Folder").fill("mine")
    press(tab, "Save")
    expect(tab.locator(".done")).to_contain_text("Saved to")
    assert mvcn("predict", "mine", *files(tmp_path, "pink", [9]), "--json")[0]["predictions"][0]["label"] == NAME
    press(tab, "Save")
    press(tab.get_by_role("dialog"), "Replace")
    expect(tab.get_by_role("dialog")).to_have_count(0)

    with tab.expect_download() as table:
        tab.get_by_role("link", name="Download CSV").click()
    assert table.value.path().read_text().count(NAME) == 4
    with tab.expect_download(timeout=300_000) as model:
        press(tab, "Download ONNX")
    notes = {note.key: note.value for note in onnx.load(model.value.path()).metadata_props}
    assert json.loads(notes["labels"]) == ["blue", "green", "red", NAME]
