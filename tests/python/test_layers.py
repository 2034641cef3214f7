"""Includes point up the table in docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "src"
ROWS = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
LAYERS = [folder for row in ROWS for folder in re.findall(r"`(.*?)`", row)]


def layer_of(name):
    (position,) = (i for i, folder in enumerate(LAYERS) if name.startswith(f"{folder}/"))
    return position


def includes():
    found = [
        (str(path.relative_to(SOURCES)), header)
        for path in sorted(SOURCES.rglob("*.[ch]"))
        for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
        if (SOURCES / header).exists()
    ]
    assert ("fuse/fuse.c", "fuse/fuse.h") in found
    return found


def test_no_file_includes_a_later_layer():
    assert [
        (file, header) for file, header in includes() if layer_of(header) > layer_of(file)
    ] == []


def test_only_the_ascend_library_includes_its_headers():
    users = {file for file, header in includes() if "/ascend/" in header}
    assert {file for file in users if "/ascend/" not in file} == set()
