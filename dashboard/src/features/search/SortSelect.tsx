import { usePageQuery } from "@/app/location";
import { Options } from "@/components/Form";
import { parseScoreName, SCORE_PREFIX } from "./filters";
import { useScoreNames } from "./scoreNames";

const ASCENDING_PREFIX = "asc:";
const SORT_OPTIONS = [
  ["", "Newest first"],
  ["cost_cents", "Highest cost first"],
  ["latency_ms", "Slowest first"],
  ["tokens_used", "Most tokens first"],
] as const;

function listScoreOptions(name: string) {
  const sort = SCORE_PREFIX + name;
  const isVerdict = name === "verdict";
  return [
    [ASCENDING_PREFIX + sort, isVerdict ? "Marked wrong first" : `Lowest ${name} first`],
    [sort, isVerdict ? "Marked right first" : `Highest ${name} first`],
  ] as const;
}

/** Sets `sort` and `order` in the page's query string. */
export function SortSelect({ agentId }: { agentId: string }) {
  const [pageQuery, updateQuery] = usePageQuery();
  const sort = pageQuery.get("sort") ?? "";
  const sortedName = parseScoreName(sort);
  const numericNames = useScoreNames(agentId).flatMap(({ name, mean }) =>
    mean == null ? [] : name,
  );
  const names = [...new Set([...numericNames, ...(sortedName ? [sortedName] : [])])];
  function selectSort(value: string) {
    const isAscending = value.startsWith(ASCENDING_PREFIX);
    const changes = isAscending
      ? { sort: value.slice(ASCENDING_PREFIX.length), order: "asc" }
      : { sort: value, order: null };
    updateQuery(changes, { push: true });
  }
  return (
    <select
      aria-label="Sort"
      value={sortedName && pageQuery.get("order") === "asc" ? ASCENDING_PREFIX + sort : sort}
      onChange={(event) => selectSort(event.target.value)}
    >
      <Options options={SORT_OPTIONS} />
      {names.length > 0 && (
        <optgroup label="Scores">
          <Options options={names.flatMap(listScoreOptions)} />
        </optgroup>
      )}
    </select>
  );
}
