"""Runs the examples in the README and docs/, each page's in order and in a folder of its own.

A block that needs a GPU or an NPU says so after its language, as in ```c npu, and is not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import fusile
import small_models as models
import triton_kernels

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
X = np.float32([[1, 2, 3], [4, 5, 6]])

# These install, test or time Fusile. scripts/test, test_bench.py and test_moe.py cover them.
LEFT_OUT = re.compile(
    r"scripts/|mpirun |pip |cmake |sudo |.*\bpytest |.*python -m bench|python tests/"
)

MLIR = """func.func @f(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %y = arith.negf %x : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}"""

# What a fragment of C may assume. The inner block lets it declare these names itself.
AROUND_FRAGMENT = """#include <fusile/fusile.h>
#include <stdio.h>
{includes}
int main(void)
{{
    fus_error error;
    fus_model *model;
    fus_builder *builder;
    const char *inputs[] = {{"x", NULL}}, *outputs[] = {{"y", NULL}};
    fus_builder_new(18, &builder, &error);
    {{
{body}
    }}
}}"""


def name_of(page):
    return str(page.relative_to(ROOT))


def examples(page):
    return re.findall(r"^```(sh|python|c)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def is_quoted_from_the_source(text):
    sources = [*ROOT.glob("src/ops/*/*.c"), *ROOT.glob("python/fusile/*/rules/*.py")]
    code = "".join("".join(path.read_text().split()) for path in sources)
    return all("".join(part.split()) in code for part in text.split("\n\n"))


def shell(command, env):
    result = subprocess.run(["bash", "-ec", command], env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), command


def run_c(text, library, env):
    if "int main(" in text:  # A whole program, which the page's commands build.
        Path("main.c").write_text(text)
        return
    includes = "".join(re.findall(r"^#include.*\n", text, re.MULTILINE))
    source = AROUND_FRAGMENT.format(includes=includes, body=text.replace(includes, ""))
    Path("fragment.c").write_text(source)
    flags = f"-Werror '-I{ROOT}/include' '-L{library}' '-Wl,-rpath,{library}'"
    shell(f"cc fragment.c {flags} -lfusile -o fragment && ./fragment", env)


def python_names(page):
    """What a page's Python may assume."""
    names = {"fusile": fusile, "np": np, "x": X, "model_proto": onnx.load("model.onnx")}
    if page.name == "pytorch.md":
        import torch

        import torch_harness  # noqa: F401 (it registers the backend of a build that is not installed)

        names["model"] = torch.nn.Softmax(-1)
    return names


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=name_of)
def test_examples(page, cli_path, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "rows" if any("-dim " in text for _, text in examples(page)) else len(X)
    softmax = [models.node("Softmax", ["x"], "y")]
    Path("model.onnx").write_bytes(
        models.model(softmax, [models.port("x", "float32", [rows, 3])], ["y"])
    )
    Path("model.mlir").write_text(MLIR)
    Path("add.mlir").write_text(triton_kernels.vector_add(64))
    for name, array in {"x": X, "a": X.ravel(), "n": np.int32(X.size)}.items():
        np.save(f"{name}.npy", array)
    Path("examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join(
        [str(cli_path.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    env = os.environ | {"PATH": path, "PYTHONPATH": str(Path(fusile.__file__).parents[1])}
    names = python_names(page)

    for language, text in examples(page):
        if language == "sh":
            lines = text.replace("\\\n", " ").splitlines()
            shell("\n".join(line for line in lines if not LEFT_OUT.match(line)), env)
        elif is_quoted_from_the_source(text):
            continue
        elif language == "c":
            run_c(text, request.getfixturevalue("c_example").parents[1], env)
        elif "fusile.moe" in text:  # MPI, once started, would stay in this process.
            subprocess.run([sys.executable, "-c", text], env=env, check=True)
        else:
            exec(compile(text, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / link for link in re.findall(r"\]\((.*?)\)", index.read_text())}
    assert listed == set(ROOT.glob("docs/*/*.md"))
