"""Each limit, in a process whose memory and processor time are capped."""

import os
import subprocess
import sys
import zipfile

import openpyxl
import pytest
from odd_photos import write_photos

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap on memory")

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
"""
READ = """
from mvcn_fast._photos.listing import read_split
from mvcn_fast._common.errors import MVCNError
for path in sys.argv[1:]:
    try:
        print([sample.label for sample in read_split(path).train])
    except MVCNError as error:
        print(error)
"""


def capped(code, *arguments):
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")  # each reserves memory
    command = [sys.executable, "-c", CAPPED + code, *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | threads).splitlines()


def workbook(path, change):
    book = openpyxl.Workbook()
    book.active.append(["a.jpg", "cat"])
    change(book.active)
    book.save(path)


def test_tables_and_folders(tmp_path):
    def colour(sheet, cells):
        for cell in cells:
            sheet[cell].fill = openpyxl.styles.PatternFill("solid", "FFFF00")

    write_photos(tmp_path, "a.jpg")
    workbook(tmp_path / "last.xlsx", lambda sheet: colour(sheet, ["XFD1048576"]))
    workbook(tmp_path / "merged.xlsx", lambda sheet: sheet.merged_cells.add("C1:XFD1048576"))
    workbook(tmp_path / "wide.xlsx", lambda sheet: colour(sheet, [f"XFD{row}" for row in range(1, 9000)]))
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("xl/sharedStrings.xml", bytes(10**8 + 1))
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(10**8 + 1)
    (tmp_path / "wide.csv").write_text("," * 10**4 + "\n" + "a.jpg,cat\n" * 10**4)
    (tmp_path / "keys.jsonl").write_text("".join(f'{{"{at}": 1}}\n' for at in range(10**4)))
    with zipfile.ZipFile(tmp_path / "deep.zip", "w") as file:
        file.writestr("a/" * 30_000 + "a.jpg", b"")
    (deep := tmp_path / "deep").mkdir()
    for _ in range(1100):
        (deep := deep / "a").mkdir()
    expected = {
        "last.xlsx": "['cat']",
        "merged.xlsx": "['cat']",
        **dict.fromkeys(["wide.xlsx", "wide.csv", "keys.jsonl"], "limit of 10,000,000 cells"),
        **dict.fromkeys(["packed.xlsx", "large.csv"], "limit of 100 MB"),
        **dict.fromkeys(["deep", "deep.zip"], "limit of 64 levels"),
    }
    try:
        printed = capped(READ, *(tmp_path / name for name in expected))
    finally:
        os.removedirs(deep)  # too deep for `shutil.rmtree`
    for line, outcome in zip(printed, expected.values(), strict=True):
        assert outcome in line
