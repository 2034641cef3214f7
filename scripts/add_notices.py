"""Gives an unpacked wheel the licence files of whatever it holds of others' code.

Usage: add_notices.py WHEEL_FOLDER CONDA_PREFIX PACKAGE...

The packages to name are those that are compiled in. Those of bundled libraries are looked up.
"""

import json
import re
import shutil
import sys
from pathlib import Path


def add_notices(wheel: Path, prefix: Path, compiled_in: list[str]) -> None:
    records = [json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json")]
    owners = {file: record["name"] for record in records for file in record["files"]}
    folders = {record["name"]: Path(record["extracted_package_dir"]) for record in records}

    packages = set(compiled_in)
    for library in (wheel / "fusile.libs").iterdir():
        name = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)  # auditwheel adds a hash.
        if f"lib/{name}" not in owners:
            sys.exit(f"The wheel bundles {name}, which is from no package in {prefix}.")
        packages.add(owners[f"lib/{name}"])
    for package in packages:
        shutil.copytree(folders[package] / "info/licenses", wheel / "fusile/_notices" / package)


if __name__ == "__main__":
    add_notices(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
