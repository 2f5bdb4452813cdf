// The list of posts, and the CSV export of the selection.
const INITIAL_CARD_COUNT = 8;
const CARD_COUNT_INCREMENT = 24;
const POST_LISTS = {
  first: {
    title: "Read first",
    orderDescription: hasUrgency ? "the most urgent first" : `the most ${classes[0]} first, as urgency was not judged`,
    selectRows: (rows) => rows,
  },
  strongest: {
    title: `Most ${classes[0]}`,
    orderDescription: "the surest first",
    selectRows: (rows) =>
      rows
        .filter((row) => facets.prediction.codes[row] === 0)
        .sort((left, right) => posts.strength[right] - posts.strength[left]),
  },
  conflict: {
    title: "Text and picture conflict",
    selectRows: (rows) => rows.filter((row) => posts.conflict[row]),
  },
  unread: {
    title: "Text that the model could not read",
    selectRows: (rows) => rows.filter((row) => flags.unread_text[row]),
  },
};
// Not in the URL, so that a shared link does not open with graphic images.
let areGraphicImagesVisible = false;

function formatFacetList(row, facet, prefix) {
  const names = getFacetNames(row, facet);
  return names.length ? `${prefix} ${names.map(isolateBidiText).join(", ")}` : "";
}

function formatImageStatus(row) {
  if (posts.moved[row]) return "picture not found";
  return posts.pictured[row] && !posts.pictures[row] ? "picture not included" : "";
}

function formatPostMetadata(row, time, groupSize) {
  const parts = [
    !Number.isNaN(time) && formatDateTime(time),
    ...getFacetNames(row, "language").map((code) => formatFacetName("language", code)),
    posts.urgency[row] !== null && `urgency ${posts.urgency[row]}%`,
    ...getFacetNames(row, "prediction"),
    formatFacetList(row, "needs", "needs"),
    formatFacetList(row, "places", "names"),
    groupSize > 1 && `posted ${formatNumber(groupSize)} times`,
    formatImageStatus(row),
    !posts.linked[row] && `id ${posts.id[row]}`,
  ];
  return joinNonEmpty(parts, " · ");
}

function appendPostCard(parent, row, time, groupSize) {
  const card = appendElement(parent, "article", "", { className: flags.urgent[row] ? "card urgent" : "card" });
  const thumbnailUri = posts.pictures[row];
  if (thumbnailUri) {
    const isBlurred = posts.sensitive[row] && !areGraphicImagesVisible;
    appendElement(card, "img", "", {
      src: thumbnailUri,
      alt: isBlurred ? "A graphic picture, blurred" : "The post's picture",
      className: isBlurred ? "blurred" : "",
    });
  }
  const body = appendElement(card, "div");
  appendElement(body, "p", posts.text[row], { dir: "auto", className: "text" });
  const metadata = appendElement(body, "p", formatPostMetadata(row, time, groupSize), { className: "muted" });
  if (posts.linked[row]) {
    const href = `https://x.com/i/status/${posts.id[row].match(/\d+$/)[0]}`;
    metadata.append(" · ");
    appendElement(metadata, "a", "open post", { href, target: "_blank", rel: "noreferrer" });
  }
}

function renderPostList(selection, maxCardCount = INITIAL_CARD_COUNT) {
  const { state, rows, times } = selection;
  const list = Object.hasOwn(POST_LISTS, state.list) ? POST_LISTS[state.list] : POST_LISTS.first;
  const { distinctRows, groupSizes } = deduplicateRows(list.selectRows(rows), maxCardCount);
  const visibleRows = distinctRows.slice(0, maxCardCount);
  const container = clearElement("cards");
  visibleRows.forEach((row, index) => appendPostCard(container, row, times[row], groupSizes[index]));
  getElement("list-title").textContent = list.title;
  const status = clearElement("list-status");
  appendElement(status, "span", formatNumber(visibleRows.length), { className: "screen-only" });
  appendElement(status, "span", formatNumber(Math.min(INITIAL_CARD_COUNT, distinctRows.length)), { className: "print-only" });
  status.append(` of ${joinNonEmpty([formatCount(distinctRows.length, "distinct post"), list.orderDescription], ", ")}.`);
  const button = getElement("show-more");
  button.hidden = distinctRows.length <= maxCardCount;
  button.onclick = () => renderPostList(selection, maxCardCount + CARD_COUNT_INCREMENT);
}

// Return a function from a row to its value, for each column name.
function getCsvColumns() {
  const columns = {};
  if (posts) {
    columns.tweet_id = (row) => posts.id[row];
    columns.text = (row) => posts.text[row];
  }
  columns.created_at = (row) => (epochSeconds[row] === null ? "" : new Date(1000 * epochSeconds[row]).toISOString());
  for (const facet of Object.keys(facets)) columns[facet] = (row) => getFacetNames(row, facet).join(";");
  if (posts) columns.urgency = (row) => (posts.urgency[row] === null ? "" : posts.urgency[row] / 100);
  columns.on_topic = (row) => Boolean(flags.on_topic[row]);
  return columns;
}

// The leading apostrophe prevents a spreadsheet from evaluating the cell as a formula.
function quoteCsvCell(value) {
  return `"${String(value).replace(/^(?='*\s*[=+@-])/, "'").replaceAll('"', '""')}"`;
}

function downloadCsv({ rows }) {
  const columns = getCsvColumns();
  const getters = Object.values(columns);
  const records = [Object.keys(columns), ...rows.map((row) => getters.map((getValue) => quoteCsvCell(getValue(row))))];
  const content = records.map((record) => `${record.join(",")}\r\n`).join("");
  // Excel needs the byte order mark to detect UTF-8.
  const file = new Blob(["\ufeff", content], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "selection.csv" }).click();
}
