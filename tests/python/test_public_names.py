"""The public surface is kept for good, so a change to it must show in review."""

import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import fusile
from switches import UPDATES_GOLDEN

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests/golden/public.txt"


def c_declarations():
    """tests/c/exports.sh checks that the libraries export just these functions."""
    declaration = r"^(?:FUS_API [^;]*|typedef [^;{]*(?:\{[^}]*\}[^;]*)?|#define FUS_\w+ .*)"
    for header in sorted(ROOT.glob("include/fusile/*.h")):
        text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
        for found in sorted(re.findall(declaration, text, re.MULTILINE)):
            yield f"{header.name}: {' '.join(found.removeprefix('FUS_API').split())}"


def variables():
    code = "".join(path.read_text() for path in ROOT.glob("src/**/*.c"))
    return sorted(set(re.findall(r'"(FUSILE_\w+)"', code)))


def public(names):
    return sorted(name for name in names if not name.startswith("_"))


def parameters(value):
    """As a caller sees them: names, kinds and defaults."""
    if not callable(value) or isinstance(value, type):
        return ""
    signature = inspect.signature(value)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))


def python_names():
    inner = public(found.name for found in pkgutil.iter_modules(fusile.__path__))
    modules = [importlib.import_module(f"fusile.{name}") for name in inner]
    assert set(public(dir(fusile))) == {*fusile.__all__, *inner}
    for module in [fusile, *modules]:
        for name in public(module.__all__):
            value = getattr(module, name)
            yield f"{module.__name__}.{name}{parameters(value)}"
            if isinstance(value, type) and not issubclass(value, (enum.Enum, Exception)):
                fields = getattr(value, "__dataclass_fields__", ())
                for member in public({*dir(value), *fields} - set(dir(tuple))):
                    signature = parameters(getattr(value, member, None))
                    yield f"{module.__name__}.{name}.{member}{signature}"


def commands_and_flags(cli):
    for command in re.findall(r"^  (\w+) ", cli("--help").stdout, re.MULTILINE):
        flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", cli(command, "--help").stdout, re.MULTILINE)
        yield " ".join(["fusile", command, *sorted(flags)])


def test_the_public_names_are_those_listed(cli):
    found = [*c_declarations(), *python_names(), *commands_and_flags(cli), *variables()]
    if UPDATES_GOLDEN:
        GOLDEN.write_text("".join(f"{line}\n" for line in found))
    assert found == GOLDEN.read_text().splitlines()


def test_the_man_page_has_every_command_and_flag(cli):
    words = set(re.findall(r"[\w-]+", (ROOT / "docs/fusile.1").read_text().replace("\\-", "-")))
    assert {word for line in commands_and_flags(cli) for word in line.split()} <= words
