// The embedded data, which page_data.py builds. Every column is indexed by a post's row.
async function loadData() {
  const value = JSON.parse(document.getElementById("data").textContent);
  if (typeof value !== "string") return value;
  // Large data is gzip-compressed and base64-encoded.
  const binaryString = atob(value);
  const bytes = new Uint8Array(binaryString.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binaryString.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const data = await loadData();
// `posts` is null in an anonymous brief.
const { facets, flags, posts } = data;
const { colours: classColors, hours: periodHours, repost: repostGroups, seconds: epochSeconds } = data;
const { urgency: hasUrgency, relevance: hasRelevance } = data.judged;
const classes = facets.prediction.names;
const allRows = epochSeconds.map((_, row) => row);

// Return the indices into `facets[facet].names` of a post's values.
function getFacetCodes(row, facet) {
  const { codes, sets } = facets[facet];
  if (sets) return sets[row];
  return codes[row] >= 0 ? [codes[row]] : [];
}

function getFacetNames(row, facet) {
  return getFacetCodes(row, facet).map((code) => facets[facet].names[code]);
}
