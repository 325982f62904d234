import { formatCount } from "@/lib/format";
import { describeTurns, toFilters } from "../search/filters";
import { useFilterNames } from "../search/useFilterNames";
import { getVerdict, type ReplaySummary } from "./replays";

export function VerdictPill({ replay }: { replay: ReplaySummary }) {
  const [tone, label] = getVerdict(replay);
  return <span className={`pill ${tone}`}>{label}</span>;
}

/** Says where the cases came from, with documents and problems named instead of their ids. */
export function ReplayTitle({ replay }: { replay: ReplaySummary }) {
  const filters = toFilters(replay.filter ?? {});
  const names = useFilterNames(replay.agent_id, filters);
  if (!replay.filter) return `${formatCount(replay.total, "case")} from a file`;
  return describeTurns(replay.total, filters, names);
}
