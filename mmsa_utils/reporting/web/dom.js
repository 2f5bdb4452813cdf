// Creation of elements. Text is set only through textContent, so it is never parsed as HTML.
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function getElement(id) {
  return document.getElementById(id);
}

// Remove the children of an element, and return it.
function clearElement(id) {
  const element = getElement(id);
  element.replaceChildren();
  return element;
}

function appendElement(parent, tag, text = "", properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }, properties));
}

function appendSvgElement(parent, tag, attributes, text) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

// The first cell of each row is its header: a button that calls `onSelect(rowIndex)`.
function appendTable(parent, title, headings, rows, onSelect) {
  const container = appendElement(parent, "div", "", { className: "scroll", tabIndex: 0, role: "region", ariaLabel: title });
  const table = appendElement(container, "table");
  const headingRow = appendElement(appendElement(table, "thead"), "tr");
  for (const heading of headings) appendElement(headingRow, "th", capitalizeText(heading), { scope: "col" });
  const body = appendElement(table, "tbody");
  rows.forEach(([name, ...cells], index) => {
    const row = appendElement(body, "tr");
    const header = appendElement(row, "th", "", { scope: "row" });
    appendElement(header, "button", name, { className: "link", dir: "auto", onclick: () => onSelect(index) });
    for (const cell of cells) appendElement(row, "td", cell);
  });
}
