// The graph is one column: each kernel in the order that it runs, and under it the buffers that it
// writes. Edges that skip a row run down lanes on the left, so they never cross a box or a label.

const LANE_WIDTH = 10;
const STEM_X = 18; // Where edges leave a box, from its left side.

function kernelBox(kernel, number, longestTime) {
  const operators = kernel.operators.map(({ op, name }) =>
    html("code", { class: "operator", title: name }, op),
  );
  const heading = html(
    "span",
    { class: "heading" },
    html("b", {}, `kernel ${number}`),
    html("span", { class: "faint" }, `${kernel.template}, ${kernel.axes.join(" × ") || "scalar"}`),
    html("span", { class: "time" }, timeText(timeOf(kernel))),
  );
  const attributes = {
    class: `kernel ${familyOf(kernel)}`,
    "data-kernel": number,
    style: `--share: ${(100 * timeOf(kernel)) / longestTime}%`,
  };
  return html("button", attributes, heading, operators.length ? operators : "a copy");
}

function bufferLabel(buffer) {
  const why = buffer.reason ? `because ${buffer.reason}` : "is an input";
  return html(
    "p",
    { class: "buffer" },
    html("code", {}, buffer.name),
    html("span", { class: "faint" }, ` ${typeText(buffer)} ${why}`),
  );
}

// Returns the rows, and an edge for each label: {label, writer, readers}. An input has no writer.
// A buffer that is written in parts has an edge from each. Constants are left to the details.
function listRows(kernels) {
  const rows = [];
  const edgesOf = new Map();
  const addEdge = (buffer, writer) => {
    const edge = { label: bufferLabel(buffer), writer, readers: [] };
    rows.push(edge.label);
    edgesOf.set(buffer.buffer, [...(edgesOf.get(buffer.buffer) ?? []), edge]);
  };
  const longestTime = most(kernels.map(timeOf));
  kernels.forEach((kernel, number) => {
    const box = kernelBox(kernel, number, longestTime);
    for (const buffer of kernel.reads) {
      if (buffer.storage === "input" && !edgesOf.has(buffer.buffer)) addEdge(buffer, null);
      for (const edge of edgesOf.get(buffer.buffer) ?? []) edge.readers.push(box);
    }
    rows.push(box);
    for (const buffer of kernel.writes) addEdge(buffer, box);
  });
  return { rows, edges: [...edgesOf.values()].flat() };
}

// Whether the edge can go straight down, with no other buffer's stem to be confused with.
function dropsInto(reader, { label, writer }) {
  const isAlone = !writer || writer.nextSibling === label;
  return isAlone && label.nextSibling === reader;
}

// Gives each edge that needs one the innermost lane that is free, short edges first.
// Returns the number of lanes.
function assignLanes(rows, edges) {
  const place = new Map(rows.map((row, index) => [row, index]));
  const spans = edges
    .filter((edge) => edge.readers.some((reader) => !dropsInto(reader, edge)))
    .map((edge) => ({ edge, from: place.get(edge.label), to: place.get(edge.readers.at(-1)) }))
    .sort((a, b) => a.to - a.from - (b.to - b.from));
  const lanes = [];
  for (const span of spans) {
    const isFree = (lane) => lane.every((other) => other.to < span.from || span.to < other.from);
    if (!lanes.some(isFree)) lanes.push([]);
    span.edge.lane = lanes.findIndex(isFree);
    lanes[span.edge.lane].push(span);
  }
  return lanes.length;
}

// Coordinates are from the top left corner of the column.
function edgeShapes(edge, entryOf) {
  const { label, writer } = edge;
  const y = label.firstChild.offsetTop + 7;
  const laneX = -LANE_WIDTH * (edge.lane + 1.5);
  const stem = writer ? `M${STEM_X} ${writer.offsetTop + writer.offsetHeight} V${y}` : "";
  const branches = edge.readers.map((reader) =>
    dropsInto(reader, edge)
      ? `M${STEM_X} ${y} V${reader.offsetTop - 1} m-3.5 -5 l3.5 5 l3.5 -5`
      : `M${STEM_X} ${y} H${laneX + 5} q-5 0 -5 5 V${entryOf(reader, edge) - 5} q0 5 5 5 H-1
         m-5 -3.5 l5 3.5 l-5 3.5`,
  );
  return [
    svg("path", { d: stem + branches.join("") }),
    svg("circle", { cx: STEM_X, cy: y, r: 3 }),
  ];
}

function routeEdges(edges) {
  // Edges enter a box from the inner lane down, so that they do not cross there.
  const entering = new Map();
  for (const edge of edges.filter((e) => "lane" in e).sort((a, b) => a.lane - b.lane))
    for (const reader of edge.readers.filter((r) => !dropsInto(r, edge)))
      entering.set(reader, [...(entering.get(reader) ?? []), edge]);
  const entryOf = (box, edge) => {
    const all = entering.get(box);
    return box.offsetTop + (box.offsetHeight * (all.indexOf(edge) + 1)) / (all.length + 1);
  };
  // Measuring all before changing any saves a layout for each edge.
  const shapes = edges.map((edge) => edgeShapes(edge, entryOf));
  edges.forEach((edge, index) => edge.drawing.replaceChildren(...shapes[index]));
}

// Returns a function that marks a kernel as selected.
function drawGraph(container, kernels) {
  const { rows, edges } = listRows(kernels);
  const boxes = rows.filter((row) => row.matches(".kernel"));
  for (const edge of edges) edge.drawing = svg("g", { class: "edge" });
  const layer = svg("svg", { class: "edges" }, edges.map((edge) => edge.drawing));
  const column = html("div", { class: "rows" }, rows, layer);
  column.style.marginLeft = `${LANE_WIDTH * (assignLanes(rows, edges) + 1)}px`;
  container.append(column);
  routeEdges(edges);
  new ResizeObserver(() => routeEdges(edges)).observe(column);

  return (number) => {
    const chosen = boxes[number];
    for (const box of boxes) box.classList.toggle("selected", box === chosen);
    for (const { drawing, writer, readers } of edges)
      drawing.classList.toggle("selected", writer === chosen || readers.includes(chosen));
    chosen.scrollIntoView({ block: "nearest" });
  };
}
