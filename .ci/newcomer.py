"""As the README says: teach resnet18 on the page, save it, and get the page's answers from `mvcn predict`."""

import csv
import io
import json
import random
import subprocess
import sys
from pathlib import Path

from ui_browser import add_folder, go, page_for
from ui_screenshot import cookie, cupcake, drawn

rng = random.Random(0)
for kind in (cookie, cupcake):
    for index in range(8):
        (folder := Path("classes", kind.__name__) if index < 5 else Path("unsorted")).mkdir(parents=True, exist_ok=True)
        drawn(kind, rng).save(folder / f"{kind.__name__} {index}.png")

with page_for("resnet18", "work") as page:
    add_folder(page, "classes")
    go(page, "Sort")
    add_folder(page, "unsorted")
    go(page, "Take away")
    page.get_by_label("Folder", exact=True).fill("taught")
    page.get_by_role("button", name="Save").click()
    page.get_by_text("Saved to").wait_for(timeout=120_000)
    table = page.evaluate("fetch('api/labels.csv').then((response) => response.text())")

shown = {Path(row["file"]).name: row for row in csv.DictReader(io.StringIO(table)) if row["use"] == "unsorted"}
answers = json.loads(
    subprocess.check_output([sys.executable, "-m", "mvcn_fast", "predict", "taught", "unsorted", "--json"])
)
assert len(answers) == len(shown) == 6
for answer in answers:
    best, row = answer["predictions"][0], shown[name := Path(answer["file"]).name]
    assert best["label"] == row["predicted"] == name.split()[0], (answer, row)
    assert abs(best["probability"] - float(row["probability"])) < 2e-3, (answer, row)
print("The saved model gives the page's answers.")
