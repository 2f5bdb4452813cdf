// The entry point: initialize the page, and render it whenever its state or width changes.
function renderPage() {
  const state = readState();
  const selection = buildSelection(state);
  const periodEstimates = selection.periods.map(({ rows }) => estimateFractions(rows, state));
  const width = getElement("overview").clientWidth;
  renderControls(state);
  renderOverview(selection, periodEstimates);
  renderVolumeChart(selection, width);
  if (posts) renderPostList(selection);
  renderPlacesTable(selection);
  renderClassFractions(selection, periodEstimates, width);
  renderFacetChart(selection, "category", "What the posts are about", width);
  renderFacetChart(selection, "needs", "Needs", width);
  renderFractionsTable(selection, "disaster_type");
  renderFractionsTable(selection, "event");
  renderFooter(selection);
  getElement("download").onclick = () => downloadCsv(selection);
}

function initializePage() {
  document.title = data.title;
  getElement("title").textContent = data.title;
  getElement("fractions-title").textContent = FACET_TITLES.prediction;
  getElement("synthetic").hidden = !data.synthetic;
  getElement("contacts").hidden = !data.contacts;
  getElement("posts").hidden = !posts;
  getElement("print").onclick = () => print();
  getElement("clear").onclick = () => updateState(Object.fromEntries(FILTER_KEYS.map((key) => [key, ""])));
  createFilterControls(getElement("controls"));
  createListControls(getElement("list-controls"));
  for (const form of document.forms) form.onsubmit = (event) => event.preventDefault();
  renderPage();

  addEventListener("popstate", renderPage);
  let renderedWidth = innerWidth;
  addEventListener("resize", () => {
    // A phone's address bar changes only the height. Rendering then would collapse the open tables.
    if (innerWidth !== renderedWidth) renderPage();
    renderedWidth = innerWidth;
  });
}

initializePage();
