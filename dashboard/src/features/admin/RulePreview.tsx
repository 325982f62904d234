import { useQuery } from "@tanstack/react-query";
import { Link } from "react-router";
import { request, type Schemas } from "@/api/client";
import { buildTurnPath } from "@/app/links";
import { Loading, Notice } from "@/components/Feedback";
import { formatCount } from "@/lib/format";
import { sleep } from "@/lib/sleep";

const DEBOUNCE_MS = 400;

function AffectedValues({ values, total }: { values: Schemas["AffectedValue"][]; total: number }) {
  if (!total) return null;
  return (
    <ul>
      {values.map((value, index) => (
        <li key={index}>
          <code>{value.text}</code> in {/* A new tab keeps the unsaved rules in this one. */}
          <Link to={buildTurnPath({ ...value, id: value.turn_id })} target="_blank">
            {formatCount(value.turn_count, "turn")}
          </Link>
        </li>
      ))}
      {total > values.length && <li>{`and ${total - values.length} more`}</li>}
    </ul>
  );
}

/** Shows what the unsaved `change` would do to the latest turns, once typing pauses. */
export function RulePreview({ change }: { change: Schemas["RulesChange"] }) {
  const { data, error } = useQuery({
    queryKey: ["guardrails-preview", change],
    queryFn: async ({ signal }) => {
      await sleep(DEBOUNCE_MS);
      return request("post", "/guardrails/preview", { body: change, signal });
    },
    staleTime: "static",
    gcTime: 0,
  });
  if (error)
    return <Notice tone="warn">{error.message.replace(/^(keys|patterns|allow): /, "")}</Notice>;
  if (!data) return <Loading label="Checking recent turns…" />;
  if (!data.turns_checked) return <p className="hint">There are no turns to try this on yet.</p>;
  const removed = data.removed_count
    ? formatCount(data.removed_count, "more value")
    : "nothing more";
  return (
    <>
      <strong>{`Removes ${removed} from the latest ${formatCount(data.turns_checked, "turn")}`}</strong>
      <AffectedValues values={data.removed} total={data.removed_count} />
      {data.revealed_count > 0 && (
        <Notice tone="warn">{`${formatCount(data.revealed_count, "value")} would no longer be removed.`}</Notice>
      )}
      <AffectedValues values={data.revealed} total={data.revealed_count} />
    </>
  );
}
