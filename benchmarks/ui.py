"""A correction on the page, in Chromium: resnet18, 10 new classes of 5 photos, and 500 and then 5,000 unsorted ones.

    MVCN_DATA=... OMP_NUM_THREADS=1 python benchmarks/ui.py

A correction runs no network, so the photos are read at 64 pixels to save time. The check is of the server's CPU time,
which other programs disturb least. The whole wait, from the key to the new answers, is printed too. It needs Linux.
"""

import os
import random
import shutil
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from PIL import Image
from recorded import check, finish
from ui_browser import add_folder, go, page_for

FLOWERS = Path(os.environ["MVCN_DATA"], "images", "flowers")
CLASSES, SHOTS, CORRECTIONS = 10, 5, 7
TARGETS = {500: 1.0, 5000: 2.0}  # seconds
RECORDED = {500: 0.75, 5000: 1.22}

# From the key that ends a correction until the new model's answers are painted.
WATCH = """() => {
  const [main, tile] = [document.querySelector("main"), document.querySelector("[aria-selected=true][data-photo]")];
  const selector = `[data-photo="${tile.dataset.photo}"]`;
  window.timing = new Promise((resolve) => addEventListener("keydown", ({ timeStamp }) => {
    const painted = () => setTimeout(() => resolve((performance.now() - timeStamp) / 1000));
    const check = () => (main.ariaBusy === "false" && !main.querySelector(selector) ? painted : look)();
    const look = () => requestAnimationFrame(check);
    look();
  }, { once: true, capture: true }));
}"""


def write_photos(root):
    """The unsorted ones are crops, since the data has 560 photos. Each is named for its class."""
    rng, folders = random.Random(0), sorted(FLOWERS.iterdir())[:CLASSES]
    for folder in folders:
        (root / "classes" / folder.name).mkdir(parents=True)
        for file in sorted(folder.iterdir())[:SHOTS]:
            shutil.copy(file, root / "classes" / folder.name)
    sources = [file for folder in folders for file in sorted(folder.iterdir())[SHOTS:]]
    for index in range(max(TARGETS)):
        with Image.open(source := sources[index * 7 % len(sources)]) as image:
            left, top, right, bottom = (rng.randrange(30) for _ in range(4))
            (folder := root / str(min(size for size in TARGETS if index < size))).mkdir(exist_ok=True)
            crop = image.crop((left, top, image.width - right, image.height - bottom))
            crop.save(folder / f"{source.parent.name}.{index}.jpg")


def cpu_seconds(page):
    ticks = Path(f"/proc/{page.server_pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def correction(page):
    """Correct the first photo on the page, and return the seconds of CPU time and of waiting."""
    tile = page.locator("[data-photo]").first
    label = tile.get_attribute("title").rpartition("/")[2].partition(".")[0]
    tile.click()
    page.keyboard.press("c")
    page.get_by_role("combobox").fill(label)
    answers = page.locator(".groups").text_content()
    page.evaluate(WATCH)
    start = cpu_seconds(page)
    page.keyboard.press("Enter")
    waited, used = page.evaluate("window.timing"), cpu_seconds(page) - start
    assert page.locator(".groups").text_content() != answers and not page.locator(".bad").count()
    return used, waited


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        write_photos(root := Path(scratch))
        with page_for("resnet18", root / "work", "--size", "64", viewport={"width": 1366, "height": 800}) as page:
            add_folder(page, root / "classes")
            go(page, "Sort")
            for size, target in TARGETS.items():
                add_folder(page, root / str(size))
                used, waited = zip(*(correction(page) for _ in range(CORRECTIONS)), strict=True)
                name = f"{size:,} photos: median CPU seconds in the server"
                check(name, median(used), RECORDED[size], target, 0.25 * RECORDED[size], higher_is_better=False)
                load = f"at a load average of {os.getloadavg()[0]:.1f}"
                print(
                    f"  The most was {max(used):.2f}. The median wait was {median(waited):.2f} s, {load}.", flush=True
                )
    finish()
