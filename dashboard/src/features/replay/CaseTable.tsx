import { useState } from "react";
import { usePageQuery } from "@/app/location";
import { Options } from "@/components/Form";
import { formatLabel } from "@/lib/format";
import { CaseRows } from "./CaseRows";
import { OUTCOME_COLUMNS } from "./outcomeColumns";
import type { Replay, ReplayCase } from "./replays";

const INITIAL_CASE_COUNT = 100;
const CASE_FILTERS = [
  ["", "All cases"],
  ["failed", "Not passed"],
  ["changed", "Answer changed"],
] as const;

function matchesFilter({ status, changed }: ReplayCase, filter: string): boolean {
  if (status === "pending" || status === "cancelled") return false;
  if (filter === "failed") return ["failed", "unchecked", "error"].includes(status);
  return filter !== "changed" || changed.includes("answer");
}

export function CaseTable({ replay }: { replay: Replay }) {
  const [query, updateQuery] = usePageQuery();
  const [maxCaseCount, setMaxCaseCount] = useState(INITIAL_CASE_COUNT);
  const filter = query.get("shown") ?? "";
  const cases = replay.cases.filter((replayCase) => matchesFilter(replayCase, filter));
  return (
    <section className="replay-cases" aria-label="Cases">
      <header>
        <p className="hint">Changes are highlighted. Open a case for its full comparison.</p>
        <select
          aria-label="Cases to show"
          value={filter}
          onChange={(event) => updateQuery({ shown: event.target.value })}
        >
          <Options options={CASE_FILTERS} />
        </select>
      </header>
      <div className="panel">
        <table>
          <thead>
            <tr>
              <td className="side" />
              {OUTCOME_COLUMNS.map(([name]) => (
                <th key={name} className={`of-${name}`} scope="col">
                  {formatLabel(name)}
                </th>
              ))}
            </tr>
          </thead>
          {cases.slice(0, maxCaseCount).map((replayCase) => (
            <CaseRows key={replayCase.index} agentId={replay.agent_id} replayCase={replayCase} />
          ))}
        </table>
      </div>
      <div className="more">
        {cases.length > maxCaseCount && (
          <button
            type="button"
            onClick={() => setMaxCaseCount(maxCaseCount + 2 * INITIAL_CASE_COUNT)}
          >
            Show more
          </button>
        )}
        {!cases.length && <p className="hint">No case to show.</p>}
      </div>
    </section>
  );
}
