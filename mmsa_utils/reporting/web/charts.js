// Time series charts: one panel per series on a shared axis, with a cursor and a data table.
// A series is { name, color, values, isFraction }. `values` has a count per period, or with
// `isFraction` an estimate per period, which is undefined for a period without predictions.
const CHART_MARGIN = { left: 46, right: 8, bottom: 20 };
const PANEL_GAP = 20;
const CHART_HINT = "Touch the chart or use the arrow keys to read it. Enter shows only that period's days.";

function formatSeriesValue({ values, isFraction }, index) {
  if (!isFraction) return formatNumber(values[index]);
  return values[index] ? formatEstimate(values[index]) : "no posts";
}

function filterToPeriod(period) {
  updateState({ from: formatIsoDate(period.start), to: formatIsoDate(period.end - 1) });
}

function drawPanel(svg, { name, color, values, isFraction }, baseline, { width, periodWidth, panelHeight }) {
  const { left, right } = CHART_MARGIN;
  const maxValue = isFraction ? 1 : Math.max(1, ...values);
  const scaleX = (index) => left + index * periodWidth;
  const scaleY = (value) => baseline - (value / maxValue) * panelHeight;
  const buildRectangle = (index, low, high, inset) =>
    `M${scaleX(index + inset)},${scaleY(low)}V${scaleY(high)}h${periodWidth * (1 - 2 * inset)}V${scaleY(low)}z`;
  const buildPath = (buildSegment) => values.map((value, index) => (value ? buildSegment(value, index) : "")).join("");

  const top = scaleY(maxValue);
  appendSvgElement(svg, "text", { x: left, y: top - 4, style: "font-weight: 600" }, capitalizeText(name));
  appendSvgElement(svg, "text", { x: left - 5, y: top + 9, "text-anchor": "end" }, isFraction ? "100%" : formatNumber(maxValue));
  appendSvgElement(svg, "path", { d: `M${left},${top}H${width - right}M${left},${baseline}H${width - right}`, stroke: "#ddd" });
  if (isFraction) {
    const intervals = buildPath(({ low, high }, index) => buildRectangle(index, low, high, 0));
    const markers = buildPath(({ fraction }, index) => `M${scaleX(index + 0.1)},${scaleY(fraction)}h${0.8 * periodWidth}`);
    appendSvgElement(svg, "path", { d: intervals, fill: color, opacity: 0.22 });
    appendSvgElement(svg, "path", { d: markers, stroke: color, "stroke-width": 2.5 });
  } else {
    appendSvgElement(svg, "path", { d: buildPath((count, index) => buildRectangle(index, 0, count, 0.08)), fill: color });
  }
}

function drawTimeAxis(svg, periods, { width, height, periodWidth }) {
  const labelWidth = 8 * periods[0].name.length + 14;
  for (let index = 0; index < periods.length; index += Math.ceil(labelWidth / periodWidth)) {
    const x = CHART_MARGIN.left + (index + 0.5) * periodWidth;
    if (x < width - labelWidth / 2.6) {
      appendSvgElement(svg, "text", { x, y: height - 4, "text-anchor": "middle" }, periods[index].name);
    }
  }
}

function bindCursor({ svg, cursor, readout }, periods, seriesList, { width, periodWidth }) {
  let cursorIndex = periods.length;

  function moveCursor(index) {
    cursorIndex = Math.max(0, Math.min(periods.length - 1, index));
    cursor.setAttribute("x", CHART_MARGIN.left + cursorIndex * periodWidth);
    cursor.setAttribute("width", periodWidth);
    const values = seriesList.map((series) => `${series.name} ${formatSeriesValue(series, cursorIndex)}`);
    readout.textContent = `${periods[cursorIndex].name}: ${values.join(", ")}`;
  }

  function handlePointer({ clientX }) {
    const bounds = svg.getBoundingClientRect();
    const x = ((clientX - bounds.left) * width) / bounds.width;
    moveCursor(Math.floor((x - CHART_MARGIN.left) / periodWidth));
  }

  svg.onpointerdown = handlePointer;
  svg.onpointermove = handlePointer;
  svg.onkeydown = (event) => {
    if (event.key === "Enter" && periods[cursorIndex]) filterToPeriod(periods[cursorIndex]);
    const nextIndex = { ArrowLeft: cursorIndex - 1, ArrowRight: cursorIndex + 1, Home: 0, End: Infinity }[event.key];
    if (nextIndex === undefined) return;
    event.preventDefault();
    moveCursor(nextIndex);
  };
}

// The table is built when it is first expanded.
function appendChartTable(parent, title, { periods, state }, seriesList) {
  const details = appendElement(parent, "details");
  appendElement(details, "summary", "As a table").onclick = () => {
    if (details.querySelector("table")) return;
    const headings = [state.period, ...seriesList.map(({ name }) => name)];
    const rows = periods.map(({ name }, index) => [name, ...seriesList.map((series) => formatSeriesValue(series, index))]);
    appendTable(details, title, headings, rows, (index) => filterToPeriod(periods[index]));
  };
}

function appendChart(parent, title, selection, seriesList, { width, panelHeight }) {
  const { periods } = selection;
  if (!periods.length || !seriesList.length) return;
  const plotHeight = seriesList.length * (panelHeight + PANEL_GAP);
  const height = plotHeight + CHART_MARGIN.bottom;
  const periodWidth = (width - CHART_MARGIN.left - CHART_MARGIN.right) / periods.length;
  const layout = { width, height, periodWidth, panelHeight };
  const svg = appendSvgElement(parent, "svg", {
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    tabindex: 0,
    "aria-label": `${title}. ${CHART_HINT}`,
  });
  const cursor = appendSvgElement(svg, "rect", { y: 0, width: 0, height: plotHeight, fill: "#f0e442", opacity: 0.4 });
  seriesList.forEach((series, index) => drawPanel(svg, series, (index + 1) * (panelHeight + PANEL_GAP), layout));
  drawTimeAxis(svg, periods, layout);
  const readout = appendElement(parent, "p", CHART_HINT, { className: "muted readout", ariaLive: "polite" });
  bindCursor({ svg, cursor, readout }, periods, seriesList, layout);
  appendChartTable(parent, title, selection, seriesList);
}
