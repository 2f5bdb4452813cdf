// The sentences of the header and of "At a glance". A function returns "" if it has nothing to report.
const MIN_POSTS_TO_COMPARE = 10;
const MIN_PERIODS_FOR_PEAK = 3;
const TOP_VALUE_COUNT = 5;

function describeSelection(selection) {
  const { state, rows, periods, totalPeriodCount, earliestTime, latestTime } = selection;
  const { offTopicCount, undatedCount, outlierCount } = selection;
  const dateRange = periods.length ? `, from ${formatLongDate(earliestTime)} to ${formatLongDate(latestTime)} (${state.zone})` : "";
  return joinNonEmpty([
    `${formatCount(rows.length)}${dateRange}.`,
    offTopicCount && `Left out as off topic: ${formatNumber(offTopicCount)}.`,
    undatedCount && `Without a time, and in the totals only: ${formatNumber(undatedCount)}.`,
    outlierCount && `Dated far from the rest, and in the totals only: ${formatNumber(outlierCount)}.`,
    totalPeriodCount > periods.length && `The charts show the last ${periods.length} of ${formatNumber(totalPeriodCount)} periods.`,
  ]);
}

function describeTopValues(rows, facet, title) {
  if (!facets[facet].names.length) return "";
  const values = rankFacetValues(rows, facet);
  const items = values.slice(0, TOP_VALUE_COUNT).map(({ name, count }) => `${isolateBidiText(name)} (${formatNumber(count)})`);
  const total = values.length > TOP_VALUE_COUNT ? `, of ${formatNumber(values.length)}` : "";
  return `${title} most named: ${items.join(", ") || "none"}${total}.`;
}

function describeFractionChange(subject, current, previous) {
  if (!current || !previous) return "";
  let change = "no clear change from";
  if (isSignificantlyGreater(current, previous)) change = "which rose from";
  else if (isSignificantlyGreater(previous, current)) change = "which fell from";
  return `${subject}: ${formatPercent(current.fraction)}, ${change} ${formatPercent(previous.fraction)}.`;
}

// Return whether over 10% of `period`, but not all of it, is outside the time range of the posts.
function isPartialPeriod(period, uncoveredDuration) {
  const duration = period.end - period.start;
  return duration * 0.1 < uncoveredDuration && uncoveredDuration < duration;
}

function describeVolumeChange(current, previous, { earliestTime, latestTime }) {
  if (isPartialPeriod(current, current.end - latestTime) || isPartialPeriod(previous, earliestTime - previous.start)) {
    return "The posts cover only a part of that time.";
  }
  const difference = current.rows.length - previous.rows.length;
  const standardError = Math.sqrt(sumSquaredGroupSizes(current.rows) + sumSquaredGroupSizes(previous.rows));
  if (Math.abs(difference) <= Z_95 * standardError) return "That is no clear change.";
  return `That is a clear ${difference > 0 ? "rise" : "fall"}.`;
}

// Return a list of sentences that compare the last two periods.
function describeLatestPeriod(selection) {
  const { state, periods } = selection;
  if (!periods.length) return [];
  if (periods.length === 1) {
    const unit = state.period === "6 hours" ? "period" : state.period;
    return [`All of it is in one ${unit}. Pick a shorter period to see a trend.`];
  }
  const [previous, current] = periods.slice(-2);
  const counts = `Latest ${state.period} (${current.name}): ${formatCount(current.rows.length)}, against ${formatNumber(previous.rows.length)} in the one before.`;
  if (Math.min(current.rows.length, previous.rows.length) < MIN_POSTS_TO_COMPARE) {
    return [`${counts} That is too few to tell a change.`];
  }
  const estimateUrgent = ({ rows }) => computeWilsonInterval(countFlagged(rows, flags.urgent), rows);
  const estimateFirstClass = ({ rows }) => estimateFractions(rows, state)?.[0];
  const fractionChanges = [
    hasUrgency && describeFractionChange("Urgent", estimateUrgent(current), estimateUrgent(previous)),
    describeFractionChange(capitalizeText(classes[0]), estimateFirstClass(current), estimateFirstClass(previous)),
  ];
  return [`${counts} ${describeVolumeChange(current, previous, selection)}`, joinNonEmpty(fractionChanges)];
}

// The peak is the period in which the first class's interval has the highest lower bound.
function describePeakPeriod({ state, periods }, periodEstimates) {
  const candidates = periods
    .map((period, index) => ({ ...period, estimate: periodEstimates[index]?.[0] }))
    .filter(({ rows, estimate }) => estimate && rows.length >= MIN_POSTS_TO_COMPARE);
  if (candidates.length < MIN_PERIODS_FOR_PEAK) return "";
  const peak = candidates.reduce((best, period) => (period.estimate.low > best.estimate.low ? period : best));
  return `Most surely ${classes[0]} ${state.period}: ${peak.name}, at ${formatEstimate(peak.estimate)}.`;
}

function describeUnreadPosts(rows) {
  const textCount = countFlagged(rows, flags.unread_text);
  const imageCount = countFlagged(rows, flags.unread_image);
  if (!textCount && !imageCount) return "";
  const parts = [
    textCount && `${formatCount(textCount)} with a text in a language that the model does not cover`,
    imageCount && `${formatCount(imageCount)} with a broken or missing picture`,
  ];
  return `Not fully read: ${joinNonEmpty(parts, ", and ")}.`;
}

function listFindings(selection, periodEstimates) {
  const { rows } = selection;
  if (!rows.length) return ["No post matches this selection."];
  return [
    hasUrgency && `Urgent, as a call for help or a report of people in danger: ${formatCount(countFlagged(rows, flags.urgent))}.`,
    describeTopValues(rows, "needs", "Needs"),
    describeTopValues(rows, "places", "Places"),
    ...describeLatestPeriod(selection),
    describePeakPeriod(selection, periodEstimates),
    describeUnreadPosts(rows),
  ].filter(Boolean);
}

function renderOverview(selection, periodEstimates) {
  getElement("summary").textContent = describeSelection(selection);
  const list = clearElement("findings");
  for (const finding of listFindings(selection, periodEstimates)) appendElement(list, "li", finding);
}
