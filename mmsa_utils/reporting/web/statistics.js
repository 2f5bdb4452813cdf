// Counts and class fractions of a set of rows. An estimate is { fraction, low, high }, with a 95%
// interval. timeline.py and correction.py compute the same values, and a test compares them.
const Z_95 = 1.96;
const POST_STATE_COUNT = 3; // labeled, unlabeled, trained on
// A buffer indexed by repost group, which is all zero between calls.
const groupSizeBuffer = new Int32Array(allRows.length);

// Return the sum of the repost groups' squared sizes. Without reposts it equals the row count.
function sumSquaredGroupSizes(rows) {
  let sum = 0;
  for (const row of rows) {
    const group = repostGroups[row];
    sum += 2 * groupSizeBuffer[group] + 1; // (n + 1)² - n²
    groupSizeBuffer[group] += 1;
  }
  for (const row of rows) groupSizeBuffer[repostGroups[row]] = 0;
  return sum;
}

// Return the first row of each repost group, and the size of the first `maxCount` groups.
function deduplicateRows(rows, maxCount) {
  const distinctRows = [];
  for (const row of rows) {
    if (!groupSizeBuffer[repostGroups[row]]) distinctRows.push(row);
    groupSizeBuffer[repostGroups[row]] += 1;
  }
  const groupSizes = distinctRows.slice(0, maxCount).map((row) => groupSizeBuffer[repostGroups[row]]);
  groupSizeBuffer.fill(0);
  return { distinctRows, groupSizes };
}

function countFlagged(rows, flag) {
  return rows.reduce((sum, row) => sum + flag[row], 0);
}

// Return the number of rows with each value of `facet`, indexed by code.
function countFacetValues(rows, facet) {
  const { names, codes, sets } = facets[facet];
  const counts = new Int32Array(names.length);
  for (const row of rows) {
    if (sets) {
      for (const code of sets[row]) counts[code] += 1;
    } else if (codes[row] >= 0) {
      counts[codes[row]] += 1;
    }
  }
  return counts;
}

// Return { code, name, count } for each value that occurs in `rows`, by descending count.
function rankFacetValues(rows, facet) {
  const values = [];
  countFacetValues(rows, facet).forEach((count, code) => {
    if (count) values.push({ code, name: facets[facet].names[code], count });
  });
  return values.sort((left, right) => right.count - left.count);
}

// Reposts reduce the effective sample size.
function computeWilsonInterval(count, rows) {
  const fraction = count / rows.length;
  const z2OverN = (Z_95 ** 2 * sumSquaredGroupSizes(rows)) / rows.length ** 2;
  const center = fraction + z2OverN / 2;
  const halfWidth = Math.sqrt(z2OverN * fraction * (1 - fraction) + z2OverN ** 2 / 4);
  return { fraction, low: (center - halfWidth) / (1 + z2OverN), high: (center + halfWidth) / (1 + z2OverN) };
}

// A filter on the predicted class changes the error rates, so the correction is invalid with it.
function isCorrected(state) {
  return Boolean(data.correction) && !state.prediction;
}

// Return an estimate per class, or null if no row has a prediction.
function estimateFractions(rows, state) {
  const predictedRows = rows.filter((row) => facets.prediction.codes[row] >= 0);
  if (!predictedRows.length) return null;
  if (isCorrected(state)) return estimateCorrectedFractions(predictedRows);
  return Array.from(countFacetValues(predictedRows, "prediction"), (count) => computeWilsonInterval(count, predictedRows));
}

// Return a stratum's count for each state and class, followed by the scales of two noise terms.
function computeStratumFeatures(rows, stratum) {
  const { cells: cellIndices, distinct: distinctCounts } = data.correction;
  const cellCount = POST_STATE_COUNT * classes.length;
  const stratumRows = rows.filter((row) => Math.floor(cellIndices[row] / cellCount) === stratum);
  const counts = Array(cellCount).fill(0);
  for (const row of stratumRows) counts[cellIndices[row] % cellCount] += 1;
  const unlabeledRows = stratumRows.filter((row) => cellIndices[row] % cellCount >= classes.length);
  const squareSum = sumSquaredGroupSizes(unlabeledRows);
  const coverage = Math.min(unlabeledRows.length ** 2 / Math.max(squareSum, 1) / distinctCounts[stratum], 1);
  return [...counts, Math.sqrt(squareSum * coverage), Math.sqrt(squareSum * (1 - coverage))];
}

// Interpolate linearly, as numpy.quantile does, and clip to [0, 1].
function computeClippedQuantile(sortedValues, level) {
  const position = level * (sortedValues.length - 1);
  const lower = sortedValues[Math.floor(position)];
  const upper = sortedValues[Math.ceil(position)];
  return Math.min(1, Math.max(0, lower + (upper - lower) * (position % 1)));
}

function estimateCorrectedFractions(rows) {
  const features = [0, 1].map((stratum) => computeStratumFeatures(rows, stratum));
  const quantiles = classes.map((_, classIndex) => {
    const draws = Float64Array.from(data.correction.draws, (coefficients) => {
      let sum = 0;
      for (let stratum = 0; stratum < features.length; stratum++) {
        for (let index = 0; index < features[stratum].length; index++) {
          sum += features[stratum][index] * coefficients[stratum][index][classIndex];
        }
      }
      return sum / rows.length;
    }).sort();
    return [0.5, 0.025, 0.975].map((level) => computeClippedQuantile(draws, level));
  });
  const medianSum = Math.max(quantiles.reduce((sum, [median]) => sum + median, 0), 1e-12);
  return quantiles.map(([median, low, high]) => {
    const fraction = median / medianSum;
    return { fraction, low: Math.min(low, fraction), high: Math.max(high, fraction) };
  });
}

// Return whether Newcombe's 95% interval for `first - second` is above zero.
function isSignificantlyGreater(first, second) {
  return first.fraction - second.fraction > Math.hypot(first.fraction - first.low, second.high - second.fraction);
}
