// Each kernel's rate against its operations per byte, under the machine's limits. Rates are per
// nanosecond, which is to say in billions per second.

const PLOT = { width: 660, height: 290, left: 52, right: 648, top: 10, bottom: 254 };

const intensityOf = (kernel) => kernel.operations / kernel.bytes;
const rateOf = (kernel, microseconds) => kernel.operations / microseconds / 1000;

// Maps the whole decades around some values to the pixels from `start` to `end`.
function logarithmicScale(values, start, end) {
  const low = Math.floor(Math.log10(least(values) / 1.2));
  const high = Math.ceil(Math.log10(most(values) * 1.2));
  return {
    at: (value) => start + ((Math.log10(value) - low) / (high - low)) * (end - start),
    ticks: Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step)),
  };
}

function label(x, y, text, attributes = {}) {
  return svg("text", { x, y, ...attributes }, text);
}

function drawAxes(x, y) {
  const { left, right, top, bottom, height } = PLOT;
  return [
    x.ticks.map((tick) => [
      svg("path", { class: "grid", d: `M${x.at(tick)} ${top} V${bottom}` }),
      label(x.at(tick), bottom + 12, rounded(tick), { class: "tick x" }),
    ]),
    y.ticks.map((tick) => [
      svg("path", { class: "grid", d: `M${left} ${y.at(tick)} H${right}` }),
      label(left - 6, y.at(tick), rounded(tick), { class: "tick y" }),
    ]),
    label((left + right) / 2, height - 10, "operations per byte"),
    label(-(top + bottom) / 2, 8, "billion operations per second", { transform: "rotate(-90)" }),
  ];
}

function drawRoofs(limits, x, y) {
  const peak = limits.operations_per_ns;
  const slopes = Object.entries(limits.bytes_per_ns).map(([level, bandwidth]) => {
    const start = Math.max(x.ticks[0], y.ticks[0] / bandwidth);
    const [startX, startY] = [x.at(start), y.at(start * bandwidth)];
    const d = `M${startX} ${startY} L${x.at(peak / bandwidth)} ${y.at(peak)} H${PLOT.right}`;
    const title = svg("title", {}, `${level}: ${rounded(bandwidth)} GB/s`);
    return [
      svg("path", { class: "roof", d }, title),
      label(x.at(peak / bandwidth), y.at(peak) - 8, level),
    ];
  });
  const peakText = `${rounded(peak)} on ${counted(limits.threads, "thread")}`;
  return [slopes, label(PLOT.right - 4, y.at(peak) - 8, peakText, { class: "peak" })];
}

function drawPoint(kernel, number, x, y) {
  const cx = x.at(intensityOf(kernel));
  const predicted = y.at(rateOf(kernel, kernel.predicted_us));
  const measured = y.at(rateOf(kernel, timeOf(kernel)));
  return svg(
    "g",
    { class: `point ${familyOf(kernel)}`, "data-kernel": number },
    svg("title", {}, `kernel ${number}: ${kernel.template}, ${timeText(timeOf(kernel))}`),
    svg("path", { d: `M${cx} ${predicted} V${measured}` }),
    svg("circle", { class: "predicted", cx, cy: predicted, r: 4 }),
    isMeasured(kernel) ? svg("circle", { class: "measured", cx, cy: measured, r: 3 }) : [],
  );
}

function drawLegend({ limits, kernels }) {
  const bandwidths = Object.entries(limits.bytes_per_ns).map(
    ([level, bandwidth]) => `${level} ${rounded(bandwidth)}`,
  );
  return html(
    "figcaption",
    {},
    kernels.some(isMeasured) ? "○ predicted, ● measured: " : "○ predicted: ",
    ["matrix", "reduction", "other"].map((name) => [html("span", { class: name }, name), " "]),
    ` · loads in GB/s: ${bandwidths.join(", ")}`,
  );
}

// Returns a function that marks a kernel as selected.
function drawRoofline(container, report) {
  const { limits, kernels } = report;
  const hasPlace = (kernel) => kernel.operations > 0 && kernel.bytes > 0 && timeOf(kernel) > 0;
  const plotted = kernels.filter(hasPlace);
  const peak = limits.operations_per_ns;
  const ridges = Object.values(limits.bytes_per_ns).map((bandwidth) => peak / bandwidth);
  const rates = plotted.flatMap((k) => [rateOf(k, k.predicted_us), rateOf(k, timeOf(k))]);
  const intensities = [...plotted.map(intensityOf), ...ridges, 3 * most(ridges)];
  const x = logarithmicScale(intensities, PLOT.left, PLOT.right);
  const y = logarithmicScale([...rates, peak / 10, peak * 1.5], PLOT.bottom, PLOT.top);

  const points = kernels.flatMap((k, number) => (hasPlace(k) ? drawPoint(k, number, x, y) : []));
  const frame = { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, "aria-label": "Roofline plot" };
  const plot = svg("svg", frame, drawAxes(x, y), drawRoofs(limits, x, y), points);
  container.append(plot, drawLegend(report));

  return (number) => {
    for (const point of points) {
      const isChosen = Number(point.dataset.kernel) === number;
      point.classList.toggle("selected", isChosen);
      if (isChosen) plot.append(point); // On top of the kernels that are just like it.
    }
  };
}
