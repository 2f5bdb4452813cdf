// The page's state, and the posts that it selects. The state is in the URL fragment, so that
// links and the browser's history restore it.
const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;
const DAY_MS = 24 * HOUR_MS;
const FIRST_MONDAY_MS = 4 * DAY_MS; // 5 January 1970
const MAX_PERIOD_COUNT = 240;
const FACET_TITLES = {
  event: "Event",
  disaster_type: "Disaster type",
  prediction: classes.includes("negative") ? "Sentiment" : "Class",
  category: "Category",
  needs: "Need",
  places: "Place",
  language: "Language",
};
const FILTER_KEYS = [...Object.keys(FACET_TITLES), "from", "to", "words", "urgent", "off_topic"];
const DEFAULT_STATE = { ...data.defaults, list: "first" };
const lowercaseTexts = posts?.text.map((text) => text.toLowerCase());
const localTimesByZone = new Map();

// Parse the URL fragment, and discard invalid values.
function readState() {
  const state = { ...DEFAULT_STATE, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
  if (!Object.hasOwn(periodHours, state.period)) state.period = DEFAULT_STATE.period;
  try {
    new Intl.DateTimeFormat("en", { timeZone: state.zone });
  } catch {
    state.zone = "UTC";
  }
  for (const key of ["from", "to"]) {
    if (Number.isNaN(Date.parse(state[key]))) delete state[key];
  }
  return state;
}

// Apply `changes` and render. With `replace`, no history entry is added.
function updateState(changes, { replace = false } = {}) {
  const entries = Object.entries({ ...readState(), ...changes });
  const parameters = new URLSearchParams(entries.filter(([key, value]) => value && value !== DEFAULT_STATE[key]));
  history[replace ? "replaceState" : "pushState"](null, "", `#${parameters}`);
  renderPage();
}

// Return each post's local time in `zone` as milliseconds, or NaN if it has no time.
function getLocalTimes(zone) {
  if (!localTimesByZone.has(zone)) localTimesByZone.set(zone, computeLocalTimes(zone));
  return localTimesByZone.get(zone);
}

function computeLocalTimes(zone) {
  const formatOffset = new Intl.DateTimeFormat("en-GB", { timeZone: zone, timeZoneName: "longOffset" }).format;
  const offsetCache = new Map();

  function getUtcOffset(time) {
    if (!offsetCache.has(time)) {
      const [, sign, hours, minutes] = formatOffset(time).match(/GMT([+−-])(\d+):(\d+)/) ?? ["", "+", 0, 0];
      offsetCache.set(time, (sign === "+" ? 1 : -1) * (60 * hours + Number(minutes)) * MINUTE_MS);
    }
    return offsetCache.get(time);
  }

  return Float64Array.from(epochSeconds, (seconds) => {
    if (seconds === null) return NaN;
    const time = 1000 * seconds;
    const dayStart = Math.floor(time / DAY_MS) * DAY_MS;
    // Intl is slow, so the offset is looked up per day, and per 15 minutes on a day when it changes.
    const isOffsetConstant = getUtcOffset(dayStart) === getUtcOffset(dayStart + DAY_MS);
    return time + getUtcOffset(isOffsetConstant ? dayStart : time - (time % (15 * MINUTE_MS)));
  });
}

// Return conversions between times and consecutive period indices. A week starts on Monday.
function createCalendar(period) {
  const monthCount = { month: 1, year: 12 }[period];
  if (monthCount) {
    const getMonthIndex = (date) => 12 * date.getUTCFullYear() + date.getUTCMonth();
    return {
      getIndex: (time) => Math.floor(getMonthIndex(new Date(time)) / monthCount),
      // Relative to 2000, because Date.UTC maps the years 0 to 99 to 1900 to 1999.
      getStart: (index) => Date.UTC(2000, index * monthCount - 2000 * 12),
    };
  }
  const duration = periodHours[period] * HOUR_MS;
  return {
    getIndex: (time) => Math.floor((time - FIRST_MONDAY_MS) / duration),
    getStart: (index) => FIRST_MONDAY_MS + index * duration,
  };
}

// Return the rows that match every filter of `state` except the one on relevance.
function filterRows(state, times) {
  let rows = allRows;
  for (const [facet, { names, codes, sets }] of Object.entries(facets)) {
    if (!state[facet]) continue;
    const code = names.findIndex((name) => name.toLowerCase() === state[facet].toLowerCase());
    if (code < 0) return [];
    rows = rows.filter((row) => (sets ? sets[row].includes(code) : codes[row] === code));
  }
  const startTime = Date.parse(state.from);
  const endTime = Date.parse(state.to) + DAY_MS;
  const query = state.words?.toLowerCase();
  if (state.from) rows = rows.filter((row) => times[row] >= startTime);
  if (state.to) rows = rows.filter((row) => times[row] < endTime);
  if (query && posts) rows = rows.filter((row) => lowercaseTexts[row].includes(query));
  if (state.urgent) rows = rows.filter((row) => flags.urgent[row]);
  return rows;
}

function groupByPeriod(rows, times, period) {
  const datedRows = rows.filter((row) => !Number.isNaN(times[row]));
  const inlierRows = datedRows.filter((row) => !flags.stray[row]);
  const chartedRows = inlierRows.length ? inlierRows : datedRows;
  let earliestTime = Infinity;
  let latestTime = -Infinity;
  for (const row of chartedRows) {
    earliestTime = Math.min(earliestTime, times[row]);
    latestTime = Math.max(latestTime, times[row]);
  }
  const { getIndex, getStart } = createCalendar(period);
  const totalPeriodCount = chartedRows.length ? getIndex(latestTime) - getIndex(earliestTime) + 1 : 0;
  const periodCount = Math.min(totalPeriodCount, MAX_PERIOD_COUNT);
  const firstIndex = getIndex(latestTime) + 1 - periodCount;
  const periods = Array.from({ length: periodCount }, (_, offset) => {
    const start = getStart(firstIndex + offset);
    return { start, end: getStart(firstIndex + offset + 1), name: PERIOD_FORMATTERS[period](start), rows: [] };
  });
  for (const row of chartedRows) periods[getIndex(times[row]) - firstIndex]?.rows.push(row);
  return {
    periods,
    totalPeriodCount,
    earliestTime,
    latestTime,
    undatedCount: rows.length - datedRows.length,
    outlierCount: datedRows.length - chartedRows.length,
  };
}

function buildSelection(state) {
  const times = getLocalTimes(state.zone);
  const matchingRows = filterRows(state, times);
  const rows = state.off_topic ? matchingRows : matchingRows.filter((row) => flags.on_topic[row]);
  const offTopicCount = matchingRows.length - rows.length;
  return { state, rows, times, offTopicCount, ...groupByPeriod(rows, times, state.period) };
}
