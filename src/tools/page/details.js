// All that the report says of one kernel.

const REJECTED_SHOWN = 3;

function table(id, headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("table", { id }, row("th", headings), rows.map((cells) => row("td", cells)));
}

function scheduleText(schedule) {
  const { tiles, vector_axis: axis } = schedule;
  const phrases = [
    schedule.template,
    tiles.length > 0 && `tiles of ${tiles.join(" × ")}`,
    tiles.length > 1 && axis >= 0 && `lanes on axis ${axis}`,
    schedule.prefetching && "prefetching",
    schedule.streaming && "streaming",
    counted(schedule.threads, "thread"),
  ];
  return phrases.filter(Boolean).join(", ");
}

function scheduleTables(kernel) {
  const headings = ["", "schedule", "predicted", "limit"];
  const row = (verdict, schedule) => [
    verdict,
    scheduleText(schedule),
    timeText(schedule.predicted_us),
    schedule.limiting_pipe,
  ];
  const rejected = kernel.rejected.map((schedule) => row("rejected", schedule));
  const rest = rejected.splice(REJECTED_SHOWN);
  const slower = html(
    "details",
    {},
    html("summary", {}, `${rest.length} slower still`),
    table("slower", headings, rest),
  );
  const chosen = row(html("b", {}, "chosen"), kernel);
  return [table("schedules", headings, [chosen, ...rejected]), rest.length ? slower : []];
}

function bufferTable(kernel) {
  const row = (verb) => (buffer) => [
    verb,
    html("code", {}, buffer.name),
    typeText(buffer),
    buffer.storage,
  ];
  const rows = [...kernel.reads.map(row("reads")), ...kernel.writes.map(row("writes"))];
  return table("buffers", ["", "buffer", "type", "kept in"], rows);
}

// The lines that are comments name the steps.
function sourceListing(source) {
  const lines = source.split(/^/m);
  const marked = (line) =>
    line.startsWith("/*") ? html("span", { class: "comment" }, line) : line;
  return html("pre", { id: "source" }, lines.map(marked));
}

function showDetails(container, kernel, number) {
  const facts = [
    `${kernel.kernel_kind} over [${kernel.axes.join(", ")}]`,
    `${inUnits(kernel.operations, ["", " thousand", " million", " billion"])} operations`,
    `${bytesText(kernel.bytes)} moved`,
    isMeasured(kernel) && `measured ${timeText(kernel.measured_us)}`,
    kernel.loops && `kernels ${kernel.loops[0].first} to ${kernel.loops[0].last} are a loop`,
    kernel.chain && `kernels ${kernel.chain.first} to ${kernel.chain.last} run as one`,
    ...kernel.rewrites.map((name) => `rewrite: ${name}`),
  ];
  const operators = kernel.operators.map(({ op, name }) => [op, html("code", {}, name)]);
  const parts = [
    html("h2", {}, `kernel ${number}`),
    html("p", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    [html("h3", {}, "Schedule"), scheduleTables(kernel)],
    [html("h3", {}, "Buffers"), bufferTable(kernel)],
    [html("h3", {}, "Source"), sourceListing(kernel.source)],
    [html("h3", {}, "Operators"), table("operators", ["operator", "node"], operators)],
  ];
  container.replaceChildren(...parts.flat(Infinity));
  container.scrollTop = 0;
}
