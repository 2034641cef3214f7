"""The page of `fusile explain --html`, opened from its file in headless Chromium."""

import json
import math
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

import explained_models as models

pytestmark = pytest.mark.usefixtures("fixed_machine")

CHROMIUM_FLAGS = [
    "--headless",
    "--window-size=1400,1000",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    # Containers have no GPU, little shared memory, and a root user whom the sandbox refuses.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-sandbox",
]

# For each edge, the kernels whose boxes it touches.
TOUCHED_BOXES = """
const boxes = [...document.querySelectorAll(".kernel")].map((box) => box.getBoundingClientRect());
return [...document.querySelectorAll(".edge path")].map((path) => {
  const touched = new Set(), length = path.getTotalLength(), toScreen = path.getScreenCTM();
  for (let along = 0; along <= length; along++) {
    const { x, y } = path.getPointAtLength(along).matrixTransform(toScreen);
    touched.add(boxes.findIndex(
      (box) => x > box.left - 3 && x < box.right + 3 && y > box.top - 3 && y < box.bottom + 3));
  }
  return [...touched].filter((number) => number >= 0).sort();
});
"""


@pytest.fixture(scope="module")
def browser():
    driver = shutil.which("chromedriver")
    if not driver:
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


@pytest.fixture
def show(cli, browser, tmp_path):
    """Opens a model's page, and returns the report that it holds."""

    def run(model, *flags):
        (tmp_path / "model").write_bytes(model)
        cli("explain", tmp_path / "model", "--html", tmp_path / "the page.html", *flags)
        browser.get((tmp_path / "the page.html").as_uri())
        return json.loads(texts(browser, "#report")[0])

    yield run
    # Script errors land here, and so does any request, since the page's policy forbids them all.
    assert browser.get_log("browser") == []


def find(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
    return browser.execute_script(script, selector)


def test_boxes_hold_operators_and_edges_give_reasons(show, browser):
    kernels = show(models.residual_layers())["kernels"]
    assert texts(browser, "#summary")[0].startswith("3 kernels for ")
    held = [texts(browser, f".kernel[data-kernel='{k}'] .operator") for k in range(3)]
    assert held == [["Softmax"], ["MatMul"], ["MatMul", "Add"]]
    written = [kernel["writes"][0] for kernel in kernels]
    assert texts(browser, ".buffer") == [
        "x float32[64, 128] is an input",
        *(f"{b['name']} float32{b['shape']} because {b['reason']}" for b in written),
    ]
    assert browser.execute_script(TOUCHED_BOXES) == [[0, 2], [0, 1], [1, 2], [2]]


def test_choosing_a_kernel_shows_its_schedules_and_source(show, browser):
    kernels = show(models.residual_layers())["kernels"]
    choices = {
        2: lambda: find(browser, ".kernel[data-kernel='2']").click(),
        0: lambda: find(browser, ".point[data-kernel='0']").click(),
        1: lambda: find(browser, ".kernel[data-kernel='1']").send_keys(Keys.ENTER),
    }
    for number, choose in choices.items():
        choose()
        kernel = kernels[number]
        assert (
            texts(browser, "#details h2") == texts(browser, ".selected b") == [f"kernel {number}"]
        )
        assert find(browser, ".point.selected").get_attribute("data-kernel") == str(number)
        assert texts(browser, "#source") == [kernel["source"]]
        assert texts(browser, "#operators code") == [op["name"] for op in kernel["operators"]]
        schedules = texts(browser, "#schedules td:nth-child(2), #slower td:nth-child(2)")
        for text, candidate in zip(schedules, [kernel, *kernel["rejected"]], strict=True):
            tiles = " \N{MULTIPLICATION SIGN} ".join(map(str, candidate["tiles"]))
            assert text.startswith(f"{candidate['template']}, tiles of {tiles},")


def read_axis(browser, axis, pixel):
    """The value at a position in the plot, going by the labels of two ticks."""
    ticks = browser.find_elements(By.CSS_SELECTOR, f".tick.{axis}")[:2]
    (a, at_a), (b, at_b) = ((float(t.text), float(t.get_attribute(axis))) for t in ticks)
    return a * math.pow(b / a, (float(pixel) - at_a) / (at_b - at_a))


def test_the_roofline_places_predicted_and_measured_rates(show, browser):
    kernels = show(models.residual_layers(), "--measure")["kernels"]
    for number, kernel in enumerate(kernels):
        for mark in "predicted", "measured":
            circle = find(browser, f".point[data-kernel='{number}'] .{mark}")
            place = [read_axis(browser, axis, circle.get_attribute(f"c{axis}")) for axis in "xy"]
            rate = kernel["operations"] / kernel[f"{mark}_us"] / 1000
            assert place == pytest.approx([kernel["operations"] / kernel["bytes"], rate])
    assert [roof.split(":")[0] for roof in texts(browser, ".roof")] == ["L1", "L2", "L3", "memory"]


def test_an_mlir_function_shows_its_kind_and_hints(show, browser):
    text = """func.func @negate(%x: tensor<8xf32>) -> tensor<8xf32>
        attributes {hfusion.fusion_kind = #hfusion.fusion_kind<MIX_CV>} {
      %y = arith.negf %x {hfusion.multi_buffer = 2} : tensor<8xf32>
      return %y : tensor<8xf32>
    }"""
    report = show(text.encode())
    kind = report["function_kind"]
    assert texts(browser, "#function p") == [
        f"@negate is of kind {kind}, but is declared as MIX_CV"
    ]
    assert texts(browser, "#hints td") == [
        "hfusion.multi_buffer",
        "2",
        "%y",
        report["hints"][0]["place"],
    ]


def test_names_stay_text(show, browser):
    show(models.awkwardly_named())
    name = models.AWKWARD_NAME
    assert texts(browser, ".buffer code") == [f"in {name}", f"out {name}"]
    assert texts(browser, "#operators code") == [name]
    assert find(browser, ".operator").get_attribute("title") == name
    assert texts(browser, "img") == []


@pytest.mark.parametrize(("shape", "count"), [([0, 3], 0), ([], 1)])
def test_a_model_with_next_to_nothing_to_do(show, browser, shape, count):
    show(models.unary("Relu", shape))
    assert len(texts(browser, ".kernel")) == count
    assert len(texts(browser, ".roof")) == 4
    assert texts(browser, ".measured") == []


def test_minilm_fits_the_width_of_the_window(show, browser, minilm_path):
    dimensions = ["--dim", "batch_size=1", "--dim", "sequence_length=128"]
    kernels = show(minilm_path.read_bytes(), *dimensions)["kernels"]
    assert len(texts(browser, ".kernel")) == len(kernels) > 40
    graph = find(browser, "#graph")
    assert graph.get_property("scrollWidth") == graph.get_property("clientWidth")
    assert find(browser, ".kernel").rect["width"] > 0.7 * graph.rect["width"]


def test_the_page_follows_the_colour_scheme(show, browser):
    show(models.unary("Relu", [100]))
    brightness = {}
    for scheme in "dark", "light":
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        colour = find(browser, "body").value_of_css_property("background-color")
        brightness[scheme] = int(colour.split(",")[1])
    assert brightness["dark"] < 64 < 192 < brightness["light"]
