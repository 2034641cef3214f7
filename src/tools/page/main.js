// Draws the report, and selects whichever kernel is clicked, in the graph or in the plot.

function summaryText(report) {
  const { kernels } = report;
  const total = (key) => timeText(sum(kernels.map((kernel) => kernel[key])));
  const facts = [
    `${counted(kernels.length, "kernel")} for ${report.isa}`,
    counted(report.generated_functions, "generated function"),
    `${bytesText(report.workspace_bytes)} of workspace`,
    `predicted ${total("predicted_us")}`,
    kernels.some(isMeasured) && `measured ${total("measured_us")}`,
    report.earlier_stage && `after a stage for ${report.earlier_stage.runs_for}, not shown`,
  ];
  return facts.filter(Boolean).join(" · ");
}

// What an MLIR program says of its entry function.
function functionParts({ entry, function_kind: kind, declared_kind: declared, hints }) {
  const dissent = declared && declared !== kind ? `, but is declared as ${declared}` : "";
  const rows = hints.map((hint) => [hint.name, hint.value, hint.target, hint.place]);
  const listing = html(
    "details",
    {},
    html("summary", {}, `${counted(hints.length, "hint")}, without effect here`),
    table("hints", ["hint", "value", "on", "place"], rows),
  );
  const title = html("p", {}, html("code", {}, `@${entry}`), ` is of kind ${kind}${dissent}`);
  return hints.length ? [title, listing] : [title];
}

function main() {
  const part = (id) => document.getElementById(id);
  const report = JSON.parse(part("report").textContent);
  part("summary").replaceChildren(summaryText(report));
  if ("entry" in report) part("function").replaceChildren(...functionParts(report));
  const markInGraph = drawGraph(part("graph"), report.kernels);
  const markInRoofline = drawRoofline(part("roofline"), report);

  const select = (number) => {
    markInGraph(number);
    markInRoofline(number);
    showDetails(part("details"), report.kernels[number], number);
  };
  document.addEventListener("click", ({ target }) => {
    const clicked = target.closest("[data-kernel]");
    if (clicked) select(Number(clicked.dataset.kernel));
  });
  if (report.kernels.length) select(0);
}

main();
