"""Includes point up the table in the manual, and only the table of targets names one."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "src"
(ARCHITECTURE,) = ROOT.glob("docs/**/architecture.md")
LAYERS = re.findall(r"^\| `(\w+)` \|", ARCHITECTURE.read_text(), re.MULTILINE)


def layer_of(name):
    return LAYERS.index(name.partition("/")[0])


def test_no_file_includes_a_later_layer():
    includes = [
        (str(path.relative_to(SOURCES)), header)
        for path in sorted(SOURCES.rglob("*.[ch]"))
        for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
        if (SOURCES / header).exists()
    ]
    assert ("fuse/fuse.c", "fuse/fuse.h") in includes
    assert [(file, header) for file, header in includes if layer_of(header) > layer_of(file)] == []


@pytest.mark.parametrize("target", ["cpu", "cuda", "ascend"])
def test_only_the_table_names_a_target_outside_its_folder(target):
    """Comments may. The expert exchange is a library of its own, on the CPU's vectors."""
    name = re.compile(
        rf'target/{target}|(fus|FUS)_{target}|\b{target}_(?!set_t)|\.{target}\b|"{target}"'
    )
    naming = {
        str(path.relative_to(ROOT).parent if "/target/" in str(path.parent) else path.name)
        for folder in ("src", "cli", "python/native")
        for path in (ROOT / folder).rglob("*.[ch]")
        if name.search(re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL))
        and not (target == "cpu" and path.is_relative_to(SOURCES / "moe"))
    }
    outside = {place for place in naming if not place.startswith(f"src/target/{target}")}
    assert outside - {"targets.h"} == {"targets.c"}
