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
  ];
  return facts.filter(Boolean).join(" · ");
}

function main() {
  const part = (id) => document.getElementById(id);
  const report = JSON.parse(part("report").textContent);
  part("summary").replaceChildren(summaryText(report));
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
