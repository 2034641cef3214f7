// What the parts of the page share. The build joins the scripts into one module.

// Children that are strings become text nodes: nothing here parses markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) element.append(child);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

const rounded = (value) => String(Number(value.toPrecision(3)));
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

// `units` rise by thousands.
function inUnits(value, [unit, ...larger]) {
  return value >= 999.5 && larger.length
    ? inUnits(value / 1000, larger)
    : `${rounded(value)}${unit}`;
}

const timeText = (microseconds) => inUnits(microseconds, [" µs", " ms", " s"]);
const bytesText = (bytes) => inUnits(bytes, [" B", " kB", " MB", " GB"]);
const typeText = (buffer) => `${buffer.dtype}[${buffer.shape.join(", ")}]`;

const isMeasured = (kernel) => "measured_us" in kernel;
const timeOf = (kernel) => kernel.measured_us ?? kernel.predicted_us;

// The class that colours a kernel, by its HFusion kind.
function familyOf(kernel) {
  if (["SINGLE_CUBE", "MIX_CV"].includes(kernel.kernel_kind)) return "matrix";
  return kernel.kernel_kind.endsWith("PBR") ? "reduction" : "other";
}
