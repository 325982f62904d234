import { memo } from "react";
import { Link } from "react-router";
import { buildDebugPath } from "@/app/links";
import { Icon } from "@/components/Icon";
import { formatLabel } from "@/lib/format";
import { DiffText } from "../forks/DiffText";
import { diffTexts, elideUnchanged, type Segment } from "../forks/diffTexts";
import { OUTCOME_COLUMNS } from "./outcomeColumns";
import type { ReplayCase } from "./replays";

/** A cell shows only a few lines, which must include the first change. */
const DIFF_CONTEXT_LENGTH = 40;

const STATUS_PILLS: Record<ReplayCase["status"], [tone: string, label: string]> = {
  pending: ["plain", "Not started"],
  cancelled: ["plain", "Cancelled"],
  running: ["busy", "Running"],
  awaiting_approval: ["warn", "Awaiting approval"],
  passed: ["good", "Passed"],
  failed: ["bad", "Failed"],
  unchecked: ["warn", "Unchecked"],
  error: ["bad", "Could not run"],
};

interface OutcomeRowProps {
  replayCase: ReplayCase;
  side: "before" | "after";
  answerSegments?: Segment[];
}

function OutcomeRow({ replayCase, side, answerSegments }: OutcomeRowProps) {
  const outcome = replayCase[side];
  const hasValue = (value: unknown) => (Array.isArray(value) ? value.length : value);
  if (!outcome || !Object.values(outcome).some(hasValue)) return null;
  return (
    <tr className={side}>
      <th className="side" scope="row">
        {formatLabel(side)}
      </th>
      {OUTCOME_COLUMNS.map(([name, render]) => {
        const isChanged = side === "after" && replayCase.changed.includes(name);
        return (
          <td
            key={name}
            className={`of-${name}${isChanged ? " changed" : ""}`}
            data-name={formatLabel(name)}
          >
            {name === "answer" && answerSegments ? (
              <DiffText
                segments={elideUnchanged(answerSegments, DIFF_CONTEXT_LENGTH)}
                side={side}
              />
            ) : (
              render(outcome)
            )}
            {isChanged && <span className="unseen"> (changed)</span>}
          </td>
        );
      })}
    </tr>
  );
}

interface CaseRowsProps {
  agentId: string;
  replayCase: ReplayCase;
}

/** One case: its heading, and its outcomes before and after. A poll rerenders only changed cases. */
export const CaseRows = memo(function CaseRows({ agentId, replayCase }: CaseRowsProps) {
  const { status, name, input, checks, conversation_id: forkId, turn_id: turnId } = replayCase;
  const [tone, label] = STATUS_PILLS[status];
  const title = input || name || `Case ${replayCase.index + 1}`;
  const diff = diffTexts(replayCase.before?.answer, replayCase.after?.answer);
  return (
    <tbody data-status={status}>
      <tr className="case">
        <th scope="rowgroup" colSpan={OUTCOME_COLUMNS.length + 1}>
          <div className="line">
            <span className={`pill ${tone}`}>{label}</span>
            {forkId ? (
              <Link
                className="cover"
                to={buildDebugPath(agentId, forkId, { turn: turnId })}
                title={title}
              >
                {title}
              </Link>
            ) : (
              title
            )}
            {name && name !== title && <span className="hint case-name">{name}</span>}
          </div>
          {replayCase.error && <p className="erred">{replayCase.error}</p>}
          {checks.length > 0 && (
            <ul className="results">
              {checks.map(({ passed, detail }, index) => (
                <li key={index} className={passed ? "met" : "unmet"}>
                  <Icon name={passed ? "check" : "close"} />
                  {detail.charAt(0).toUpperCase() + detail.slice(1)}
                </li>
              ))}
            </ul>
          )}
          {replayCase.notes.map((note) => (
            <p key={note} className="hint">
              {note}
            </p>
          ))}
        </th>
      </tr>
      <OutcomeRow replayCase={replayCase} side="before" answerSegments={diff?.before} />
      <OutcomeRow replayCase={replayCase} side="after" answerSegments={diff?.after} />
    </tbody>
  );
});
