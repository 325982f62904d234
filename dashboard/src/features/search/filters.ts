// Filters on turns. The query string uses the API's parameter names, so a link is also a query.

import { getFindingLabel } from "@/features/turns/findingLabels";
import { formatCount, formatDuration, formatLabel, formatMoney } from "@/lib/format";

/** Values by parameter name. The values of one filter are alternatives. */
export type Filters = Record<string, string[]>;

/** Display names for filter values that are ids, by filter and id. See `useFilterNames`. */
export type FilterNames = Record<string, Map<string, string> | undefined>;

export const METADATA_PREFIX = "meta.";
export const SCORE_PREFIX = "score.";

const SCORE_FILTER = /^(min_|max_)?score\.(.+)$/s;

/** The labels of the dimensions that turns can be grouped by. */
export const DIMENSIONS = new Map([
  ["release", "Release"],
  ["environment", "Environment"],
  ["prompt_version", "Prompt version"],
  ["model", "Model"],
  ["tool", "Tool"],
  ["document", "Document"],
  ["user", "User"],
  ["tag", "Tag"],
  ["status", "Status"],
  ["finding", "Finding"],
  ["feedback", "Feedback"],
  ["verdict", "Verdict"],
]);

/** The labels of the filters whose value is typed instead of selected. */
export const INPUT_FILTERS = new Map([
  ["q", "Message contains"],
  ["chunk", "Chunk"],
  ["id", "ID"],
  ["min_cost_cents", "Min cost"],
  ["min_latency_ms", "Min latency"],
]);

const FILTER_LABELS = new Map([
  ...DIMENSIONS,
  ...INPUT_FILTERS,
  ["text", "Text"],
  ["in", "Text in"],
  ["missing", "Has no"],
  ["score", "Has score"],
  ["what_if", "What-if turns"],
  ["failed_tool", "Failed tool"],
  ["min_tool_errors", "Min tool errors"],
  ["problem", "Problem"],
  ["ended_since", "Ended since"],
  ["ended_until", "Ended before"],
  ["followed", "Answer based on it"],
]);

/** Parameters that select a view or a time range. */
const VIEW_PARAMETERS =
  "period since until sort order by metric compare baseline environments".split(" ");

/** Returns NAME if `name` is `score.NAME`, `min_score.NAME` or `max_score.NAME`, or else null. */
export function parseScoreName(name: string): string | null {
  return name.match(SCORE_FILTER)?.[2] ?? null;
}

export const isScoreBound = (name: string) => Boolean(name.match(SCORE_FILTER)?.[1]);
export const isInputFilter = (name: string) => INPUT_FILTERS.has(name) || isScoreBound(name);

/** Returns true for `label.NAME`, which selects the label that the overview charts. */
export const isLabelParameter = (name: string) => name.startsWith("label.");

/** Accepts a query string, or a stored filter whose values are single or lists. */
export function toFilters(source: URLSearchParams | Record<string, unknown>): Filters {
  if (source instanceof URLSearchParams) {
    return Object.fromEntries([...source.keys()].map((name) => [name, source.getAll(name)]));
  }
  return Object.fromEntries(
    Object.entries(source).flatMap(([name, value]) =>
      value == null ? [] : [[name, [value].flat().map(String)]],
    ),
  );
}

export function omitFilters(filters: Filters, ...names: string[]): Filters {
  return Object.fromEntries(Object.entries(filters).filter(([name]) => !names.includes(name)));
}

/** Returns the non-empty parameters of `query` that filter turns, without the time range. */
export function selectFilters(query: Filters): Filters {
  const entries = Object.entries(omitFilters(query, ...VIEW_PARAMETERS));
  return Object.fromEntries(
    entries.filter(([name, values]) => values.some(Boolean) && !isLabelParameter(name)),
  );
}

export function removeFilterValue(filters: Filters, name: string, value: string): Filters {
  const remaining = filters[name]?.filter((other) => other !== value) ?? [];
  return remaining.length ? { ...filters, [name]: remaining } : omitFilters(filters, name);
}

export function clearDimension(filters: Filters, dimension: string): Filters {
  return removeFilterValue(omitFilters(filters, dimension), "missing", dimension);
}

/** A null `value` selects the turns that have no value for `dimension`. */
export function setFilterValue(filters: Filters, dimension: string, value: string | null): Filters {
  const others = clearDimension(filters, dimension);
  if (value != null) return { ...others, [dimension]: [value] };
  return { ...others, missing: [...(others.missing ?? []), dimension] };
}

/** Adds `value` as an alternative, or replaces the value of a filter that takes only one. */
export function addFilterValue(filters: Filters, name: string, value: string | null): Filters {
  if (value == null || name === "document" || isInputFilter(name)) {
    return setFilterValue(filters, name, value);
  }
  const values = [...new Set([...(filters[name] ?? []), value])];
  return { ...clearDimension(filters, name), [name]: values };
}

export function getFilterLabel(name: string): string {
  if (name.startsWith(METADATA_PREFIX)) return name.slice(METADATA_PREFIX.length);
  const scoreName = parseScoreName(name);
  if (!scoreName) return FILTER_LABELS.get(name) ?? name;
  return `${isScoreBound(name) ? formatLabel(name.slice(0, 3)) : "Score"} ${scoreName}`;
}

/** Returns the label of the filter `name` for use inside a sentence. A score name keeps its case. */
export function getInlineFilterLabel(name: string): string {
  if (name === "score") return "score";
  const label = getFilterLabel(name);
  return parseScoreName(name) ? label[0].toLowerCase() + label.slice(1) : label.toLowerCase();
}

export function formatFilterValue(
  name: string,
  value: string | null,
  names: FilterNames = {},
): string {
  if (value == null) return "Not set";
  if (!value) return "Empty";
  if (name === "document" || name === "problem") return names[name]?.get(value) ?? value;
  if (name === "status" || name === "verdict") return formatLabel(value);
  if (name === "finding") return getFindingLabel(value);
  if (name === "feedback") return `Thumbs ${value}`;
  if (name === "missing") return getInlineFilterLabel(value);
  if (name === "what_if") return value === "false" ? "excluded" : "only";
  if (name === "followed") return value === "false" ? "no" : "yes";
  if (name.startsWith("ended_") && Date.parse(value)) return new Date(value).toLocaleString();
  if (name === "min_cost_cents" && Number(value) >= 0) return formatMoney(Number(value));
  if (name === "min_latency_ms" && Number(value) >= 0) return formatDuration(Number(value));
  return value;
}

/** Returns a list such as "release 2 or 3, min cost 5.00¢", or "" if there is no filter. */
export function describeFilters(filters: Filters, names?: FilterNames): string {
  return Object.entries(selectFilters(filters))
    .map(([name, values]) => {
      const labels = values.map((value) => formatFilterValue(name, value, names));
      return `${name === "missing" ? "no" : getInlineFilterLabel(name)} ${labels.join(" or ")}`;
    })
    .join(", ");
}

/** Describes `turnCount` turns that match `filters`: "10 answers based on returns-2023.pdf". */
export function describeTurns(turnCount: number, filters: Filters, names?: FilterNames): string {
  const [document, problem] = [filters.document?.[0], filters.problem?.[0]];
  let subject = formatCount(turnCount, "turn");
  let remaining = filters.what_if?.[0] === "false" ? omitFilters(filters, "what_if") : filters;
  if (problem) {
    const title = names?.problem?.get(problem);
    subject += title ? ` affected by “${title}”` : " affected by a problem";
    remaining = omitFilters(remaining, "problem");
  } else if (document && filters.followed?.[0] === "true") {
    const source = formatFilterValue("document", document, names);
    const chunk = filters.chunk ? ` (chunk ${filters.chunk[0]})` : "";
    subject = `${formatCount(turnCount, "answer")} based on ${source}${chunk}`;
    remaining = omitFilters(remaining, "document", "chunk", "followed");
  }
  const description = describeFilters(remaining, names);
  if (description) return `${subject} with ${description}`;
  return problem || document ? subject : `The latest ${subject}`;
}
