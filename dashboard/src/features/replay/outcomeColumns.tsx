// The columns of a replay's table, each of which shows one field of a case's outcome.

import type { ReactNode } from "react";
import type { Schemas } from "@/api/client";
import { formatDuration, formatLabel, formatMoney } from "@/lib/format";
import { getFindingLabel } from "../turns/findingLabels";

type Outcome = Schemas["Outcome"];

const UNKNOWN = "–";

function renderList(items: ReactNode[] | undefined) {
  if (!items?.length) return <span className="muted">{items ? "None" : UNKNOWN}</span>;
  return items.map((item, index) => <p key={index}>{item}</p>);
}

function renderAnswer({ answer, status }: Outcome) {
  if (answer) return <p dir="auto">{answer}</p>;
  const hasFailed = status && status !== "succeeded";
  return <span className="muted">{hasFailed ? formatLabel(status) : UNKNOWN}</span>;
}

function renderSources({ documents }: Outcome) {
  const usedNames = documents?.filter(({ followed }) => followed).map(({ name }) => name);
  const otherNames = documents?.filter(({ followed }) => !followed).map(({ name }) => name);
  if (!otherNames?.length) return renderList(usedNames);
  const hasUsed = Boolean(usedNames?.length);
  return (
    <>
      {hasUsed && renderList(usedNames)}
      <p className="hint">{`${hasUsed ? "Also retrieved" : "Retrieved"}: ${otherNames.join(", ")}`}</p>
    </>
  );
}

function renderTool({ name, calls, errors, refused }: Schemas["Tool"]) {
  return (
    <>
      {calls > 1 ? `${name} ×${calls}` : name}
      {refused + errors > 0 && <span className="erred"> {refused ? "refused" : "failed"}</span>}
    </>
  );
}

function renderFindings({ findings }: Outcome) {
  const labels = findings?.map(({ kind }) => getFindingLabel(kind));
  return renderList(labels && [...new Set(labels)]);
}

/** Each name is also a value of a case's `changed`. */
export const OUTCOME_COLUMNS: [
  name: Schemas["CaseView"]["changed"][number],
  render: (outcome: Outcome) => ReactNode,
][] = [
  ["answer", renderAnswer],
  ["sources", renderSources],
  ["tools", ({ tools }) => renderList(tools?.map(renderTool))],
  ["findings", renderFindings],
  ["latency", (outcome) => formatDuration(outcome.latency_ms)],
  ["cost", (outcome) => formatMoney(outcome.cost_cents)],
];
