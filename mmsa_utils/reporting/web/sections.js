// The page's charts, tables and footer.
const SERIES_COLOR = "#332288";
const URGENT_COLOR = "#b34700";
const MAX_TABLE_ROWS = 15;
const MAX_PRINTED_TABLE_ROWS = 10; // Must match page.css.

function renderVolumeChart(selection, width) {
  const { state, periods } = selection;
  const seriesList = [{ name: `posts per ${state.period}`, color: SERIES_COLOR, values: periods.map(({ rows }) => rows.length) }];
  if (hasUrgency) {
    seriesList.push({ name: "urgent", color: URGENT_COLOR, values: periods.map(({ rows }) => countFlagged(rows, flags.urgent)) });
  }
  appendChart(clearElement("volume"), "Posts over time", selection, seriesList, { width, panelHeight: 56 });
}

// Render a table row for each frequent value of `facet`. `getCells(rows)` fills `headings`.
function renderFacetTable({ rows }, facet, title, headings, getCells) {
  const section = clearElement(facet);
  const values = rankFacetValues(rows, facet);
  if (!values.length) return;
  const topValues = values.slice(0, MAX_TABLE_ROWS);
  const rowsByCode = new Map(topValues.map(({ code }) => [code, []]));
  for (const row of rows) {
    for (const code of getFacetCodes(row, facet)) rowsByCode.get(code)?.push(row);
  }
  appendElement(section, "h2", title);
  const tableRows = topValues.map(({ code, name, count }) => [name, formatNumber(count), ...getCells(rowsByCode.get(code))]);
  const selectValue = (index) => updateState({ [facet]: topValues[index].name });
  appendTable(section, title, [FACET_TITLES[facet], "Posts", ...headings], tableRows, selectValue);
  for (const [limit, className] of [[MAX_TABLE_ROWS, "muted screen-only"], [MAX_PRINTED_TABLE_ROWS, "muted print-only"]]) {
    if (values.length > limit) appendElement(section, "p", `The top ${limit} of ${formatNumber(values.length)}.`, { className });
  }
}

function renderPlacesTable(selection) {
  const headings = hasUrgency ? ["urgent", ...facets.needs.names] : facets.needs.names;
  renderFacetTable(selection, "places", "Places and their needs", headings, (rows) => {
    const counts = Array.from(countFacetValues(rows, "needs"));
    if (hasUrgency) counts.unshift(countFlagged(rows, flags.urgent));
    return counts.map(formatNumber);
  });
}

function renderFractionsTable(selection, facet) {
  renderFacetTable(selection, facet, `By ${FACET_TITLES[facet].toLowerCase()}`, classes, (rows) => {
    const estimates = estimateFractions(rows, selection.state);
    return estimates ? estimates.map(formatEstimate) : classes.map(() => "not read");
  });
}

function renderFacetChart(selection, facet, title, width) {
  const section = clearElement(facet);
  const values = rankFacetValues(selection.rows, facet);
  if (!values.length) return;
  appendElement(section, "h2", title);
  const totals = values.map(({ name, count }) => `${capitalizeText(name)} ${formatNumber(count)}`);
  appendElement(section, "p", `${totals.join(", ")}.`, { className: "totals" });
  const periodCounts = selection.periods.map(({ rows }) => countFacetValues(rows, facet));
  const seriesList = values.map(({ name, code }) => ({ name, color: SERIES_COLOR, values: periodCounts.map((counts) => counts[code]) }));
  appendChart(section, title, selection, seriesList, { width, panelHeight: 24 });
}

function renderClassFractions(selection, periodEstimates, width) {
  const { rows, state } = selection;
  const container = clearElement("overall");
  estimateFractions(rows, state)?.forEach((estimate, classIndex) => {
    const tile = appendElement(container, "div", classes[classIndex], { className: "tile" });
    tile.style.borderColor = classColors[classIndex];
    appendElement(tile, "b", formatPercent(estimate.fraction));
    appendElement(tile, "span", formatInterval(estimate), { className: "muted" });
  });
  getElement("note").textContent = isCorrected(state) ? data.correction.note : data.uncorrected;
  const seriesList = classes.map((name, classIndex) => ({
    name,
    color: classColors[classIndex],
    isFraction: true,
    values: periodEstimates.map((estimates) => estimates?.[classIndex]),
  }));
  const panelHeight = classes.length > 4 ? 26 : 48;
  appendChart(clearElement("fractions-chart"), "Shares over time", selection, seriesList, { width, panelHeight });
}

function renderFooter({ rows }) {
  const missingImageCount = posts ? countFlagged(rows, posts.moved) : 0;
  getElement("footer").textContent = joinNonEmpty([
    "Every class, need, place and urgency here is a model's guess, so read the posts before you act.",
    data.models.join(" ") || "These predictions do not say which model made them, or how accurate it is.",
    !hasRelevance && "Relevance was not judged, so no post is left out as off topic.",
    missingImageCount && `No longer found where they were: the pictures of ${formatCount(missingImageCount)}.`,
    posts?.cut && `To keep this file small, less urgent texts end after ${posts.cut} characters.`,
    posts && !data.contacts && "Handles, phone numbers and e-mail addresses were removed from this file. Names and street addresses were not.",
    !posts && "This copy holds no text, picture or id, and no place that fewer than five independent posts name.",
    "Reposts count as posts, and are listed once. Made with disaster-mmsa.",
  ]);
}
