// Formatting of numbers, names and times.
const NUMBER_FORMAT = new Intl.NumberFormat("en-GB");
const LANGUAGE_NAMES = new Intl.DisplayNames("en", { type: "language" });

function formatNumber(value) {
  return NUMBER_FORMAT.format(value);
}

function formatCount(count, noun = "post") {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function formatPercent(fraction) {
  return `${Math.round(100 * fraction)}%`;
}

function formatInterval({ low, high }) {
  return `${Math.round(100 * low)}–${formatPercent(high)}`;
}

function formatEstimate(estimate) {
  return `${formatPercent(estimate.fraction)} (${formatInterval(estimate)})`;
}

function capitalizeText(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

// Wrap right-to-left text in Unicode isolates, so that it does not reorder the adjacent text.
function isolateBidiText(text) {
  return /[\u0590-\u08ff]/.test(text) ? `\u2068${text}\u2069` : text;
}

function formatFacetName(facet, name) {
  return facet === "language" && /^[a-z]{2,3}$/.test(name) ? LANGUAGE_NAMES.of(name) : name;
}

// Join the parts that are not empty, zero or false.
function joinNonEmpty(parts, separator = " ") {
  return parts.filter(Boolean).join(separator);
}

// Times are already shifted to the selected zone, so they are formatted as UTC.
function createDateFormatter(options) {
  return new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...options }).format;
}

function formatIsoDate(time) {
  return new Date(time).toISOString().slice(0, 10);
}

const formatLongDate = createDateFormatter({ day: "numeric", month: "long", year: "numeric" });
const formatShortDate = createDateFormatter({ day: "numeric", month: "short" });
const formatDateTime = createDateFormatter({ day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
const PERIOD_FORMATTERS = {
  hour: formatDateTime,
  "6 hours": formatDateTime,
  day: formatShortDate,
  week: formatShortDate,
  month: createDateFormatter({ month: "short", year: "numeric" }),
  year: createDateFormatter({ year: "numeric" }),
};
