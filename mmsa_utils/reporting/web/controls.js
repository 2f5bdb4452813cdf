// The form controls, each of which edits one key of the page's state.
const MAX_OPTION_COUNT = 500;
const CHECKBOX_DESCRIPTIONS = { urgent: "urgent only", off_topic: "with off-topic posts" };
const inputsByKey = {};

// `options` is a list of [value, text].
function appendSelect(form, name, title, options) {
  const select = appendElement(appendElement(form, "label", `${title} `), "select", "", { name });
  for (const [value, text] of options) appendElement(select, "option", text, { value });
  return select;
}

function appendInput(form, name, title, type) {
  return appendElement(appendElement(form, "label", `${title} `), "input", "", { name, type });
}

function appendCheckbox(form, name, title) {
  const label = appendElement(form, "label");
  const checkbox = appendElement(label, "input", "", { name, type: "checkbox" });
  label.append(` ${title}`);
  return checkbox;
}

// Bind `input` to the state key that equals its name.
function bindInput(input) {
  const key = input.name;
  inputsByKey[key] = input;
  input.oninput = () => {
    const value = input.type === "checkbox" ? input.checked && "yes" : input.value;
    // A search query adds one history entry, instead of one per character.
    const replace = input.type === "search" && Boolean(readState()[key]);
    updateState({ [key]: value }, { replace });
  };
}

function createFilterControls(form) {
  for (const [facet, title] of Object.entries(FACET_TITLES)) {
    const { names } = facets[facet];
    if (!names.length) continue;
    const placeholder = names.length > MAX_OPTION_COUNT ? `any (top ${MAX_OPTION_COUNT} of ${formatNumber(names.length)} listed)` : "any";
    const options = names.slice(0, MAX_OPTION_COUNT).map((name) => [name, formatFacetName(facet, name)]);
    bindInput(appendSelect(form, facet, title, [["", placeholder], ...options]));
  }
  if (posts) bindInput(appendInput(form, "words", "Words", "search"));
  if (epochSeconds.some((seconds) => seconds !== null)) {
    const zones = [...new Set(["UTC", DEFAULT_STATE.zone, ...Intl.supportedValuesOf("timeZone")])];
    bindInput(appendInput(form, "from", "From", "date"));
    bindInput(appendInput(form, "to", "To", "date"));
    bindInput(appendSelect(form, "period", "Period", Object.keys(periodHours).map((name) => [name, name])));
    bindInput(appendSelect(form, "zone", "Time zone", zones.map((name) => [name, name])));
  }
  if (hasUrgency) bindInput(appendCheckbox(form, "urgent", "Urgent only"));
  if (hasRelevance) bindInput(appendCheckbox(form, "off_topic", "Include off-topic posts"));
}

function createListControls(form) {
  bindInput(appendSelect(form, "list", "List", Object.entries(POST_LISTS).map(([key, { title }]) => [key, title])));
  // Without contacts, the file has only blurred copies of graphic images.
  if (data.contacts && posts.sensitive.includes(1)) {
    appendCheckbox(form, "unblur", "Show graphic pictures").oninput = (event) => {
      areGraphicImagesVisible = event.target.checked;
      renderPage();
    };
  }
}

function describeFilter(key, value) {
  const title = (FACET_TITLES[key] ?? key).toLowerCase();
  return CHECKBOX_DESCRIPTIONS[key] ?? `${title} ${isolateBidiText(formatFacetName(key, value))}`;
}

function renderControls(state) {
  for (const [key, input] of Object.entries(inputsByKey)) {
    const value = state[key] ?? "";
    const isUnlistedOption = input.options && ![...input.options].some((option) => option.value === value);
    if (isUnlistedOption) appendElement(input, "option", value, { value });
    if (input.type === "checkbox") input.checked = Boolean(value);
    else if (input.value !== value) input.value = value;
  }
  const descriptions = FILTER_KEYS.filter((key) => state[key] && inputsByKey[key]).map((key) => describeFilter(key, state[key]));
  getElement("active-filters").textContent = descriptions.length ? `Selection: ${descriptions.join("; ")}.` : "";
  getElement("clear").hidden = !descriptions.length;
}
