const SORT_FIELDS = ["latency_ms", "tokens_used", "cost_cents"];

/** Returns the API parameters for the order of turns that the page's `query` selects. */
export function parseTurnOrder(query: URLSearchParams) {
  return {
    sort: SORT_FIELDS.find((field) => field === query.get("sort")) ?? null,
    reverse: query.get("reverse") === "true" || null,
  };
}
