// The panels of a problem's page.

import { type ReactNode, useMemo } from "react";
import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { buildAgentPath, buildDebugPath } from "@/app/links";
import { Fact, Time } from "@/components/Values";
import { toPeriodFilters } from "@/features/overview/periods";
import { TimeChart } from "@/features/overview/TimeChart";
import {
  describeFilters,
  formatFilterValue,
  getFilterLabel,
  parseScoreName,
  toFilters,
} from "@/features/search/filters";
import { useFilterNames } from "@/features/search/useFilterNames";
import { formatCount, formatLabel, formatNumber } from "@/lib/format";
import { formatDateTime, getMeasure, type Problem } from "./problems";

interface PanelProps {
  agentId: string;
  detail: Schemas["ProblemDetail"];
}

const EVENT_LABELS: Record<string, string> = {
  new: "Detected",
  open: "Reopened",
  returned: "Reopened",
  recovered: "Ended",
};

const formatShare = (share: number) => `${Math.round(share * 100)}%`;

function Panel({ title, children }: { title: string; children: ReactNode }) {
  return (
    <section className="panel problem-part" aria-label={title}>
      <h3>{title}</h3>
      {children}
    </section>
  );
}

function ChangeFact({
  name,
  before,
  after,
  ...measure
}: Omit<Problem["effects"][number], "metric"> & { name: string }) {
  const { format } = getMeasure(measure);
  return (
    <Fact name={name}>
      {format(before)} → <strong>{format(after)}</strong>
    </Fact>
  );
}

function buildTrendPoints({ agentId, detail: { problem, trend, period_seconds } }: PanelProps) {
  const { format } = getMeasure(problem);
  const scoreName = parseScoreName(problem.measure);
  return trend.map(({ time, turns, value, others }) => {
    const start = Date.parse(time);
    const end = start + period_seconds * 1000;
    const bucket = { start, end, since: start, until: end };
    const query = { ...problem.cause, score: scoreName, ...toPeriodFilters(bucket) };
    return {
      bucket,
      value,
      reference: others,
      label: `${value == null ? "No value" : format(value)}, in ${formatCount(turns, "turn")}`,
      path: turns ? buildAgentPath(agentId, "/search", query) : null,
    };
  });
}

export function TrendPanel({ agentId, detail }: PanelProps) {
  const { problem } = detail;
  const { cause, onset, before, after, effects } = problem;
  const points = useMemo(() => buildTrendPoints({ agentId, detail }), [agentId, detail]);
  const causes = describeFilters(toFilters(cause), useFilterNames(agentId, toFilters(cause)));
  if (!points.length) return null;
  const { label, format } = getMeasure(problem);
  const annotations = onset
    ? [{ time: Date.parse(onset), label: "Onset", description: `Began ${formatDateTime(onset)}` }]
    : [];
  return (
    <Panel title={causes ? `${label}, with ${causes}` : label}>
      <dl className="facts">
        {before != null && after != null && (
          <ChangeFact {...problem} name="Before and after" before={before} after={after} />
        )}
        {effects.map((effect) => (
          <ChangeFact
            key={effect.measure}
            name={`Also: ${getMeasure(effect).label.replace(/^./, (letter) => letter.toLowerCase())}`}
            {...effect}
          />
        ))}
      </dl>
      <TimeChart
        title={label}
        shape="line"
        format={format}
        points={points}
        annotations={annotations}
        referenceLabel="in other turns"
      />
      {points.some(({ reference }) => reference != null) && (
        <p className="hint">The dashed line shows all other turns.</p>
      )}
    </Panel>
  );
}

function Example({ agentId, example }: { agentId: string; example: Schemas["Example"] }) {
  const { at_fault: fault } = example;
  // A hit is shown in the turn itself, and not in the step that retrieved it.
  const query = { turn: example.turn_id, step: fault?.hit == null ? fault?.step_id : null };
  return (
    <li>
      <p className="asked">
        <Link className="cover" to={buildDebugPath(agentId, example.conversation_id, query)}>
          {example.user_message || "No message recorded"}
        </Link>
        <span className="hint">
          <Time value={example.created_at} />
        </span>
      </p>
      {example.answer_preview && <p className="muted">{example.answer_preview}</p>}
      {fault && (
        <p className="fault">
          <strong>{fault.name}</strong>
          {fault.text && <span>{fault.text}</span>}
        </p>
      )}
    </li>
  );
}

export function ExamplesPanel({ agentId, detail: { problem, examples } }: PanelProps) {
  if (!examples.length) {
    return (
      <Panel title="Examples">
        <p className="hint">It has no turns.</p>
      </Panel>
    );
  }
  return (
    <Panel title="Examples">
      <ol className="examples">
        {examples.map((example) => (
          <Example key={example.turn_id} agentId={agentId} example={example} />
        ))}
      </ol>
      <p>
        <Link to={buildAgentPath(agentId, "/search", { problem: problem.id, period: "all" })}>
          {`All ${formatCount(problem.turn_count, "turn")}`}
        </Link>
      </p>
    </Panel>
  );
}

export function TraitsPanel({ agentId, detail: { problem, traits } }: PanelProps) {
  const rows = traits.map(({ dimension, value, share, others_share }) => (
    <tr key={`${dimension}=${value}`}>
      <td>
        <span className="muted">{getFilterLabel(dimension)} </span>
        <Link to={buildAgentPath(agentId, "/search", { [dimension]: value, period: "all" })}>
          {formatFilterValue(dimension, value)}
        </Link>{" "}
        {problem.cause[dimension] === value && <span className="pill bad">Cause</span>}
      </td>
      <td>{formatShare(share)}</td>
      <td className="muted">{formatShare(others_share)}</td>
    </tr>
  ));
  return (
    <Panel title="Correlated attributes">
      {rows.length ? (
        <table>
          <thead>
            <tr>
              <td />
              <th scope="col">Affected</th>
              <th scope="col">Unaffected</th>
            </tr>
          </thead>
          <tbody>{rows}</tbody>
        </table>
      ) : (
        <p className="hint">None: the affected turns resemble other turns in the same period.</p>
      )}
    </Panel>
  );
}

export function UsersPanel({ agentId, detail: { problem, users } }: PanelProps) {
  if (!users.length) return null;
  const omittedCount = problem.user_count - users.length;
  const buildUserPath = (user: string) =>
    buildAgentPath(agentId, "/search", { problem: problem.id, user, period: "all" });
  return (
    <Panel title="Affected users">
      <table>
        <tbody>
          {users.map(({ user_id: user, turns }) => (
            <tr key={user}>
              <td>
                <Link to={buildUserPath(user)}>{user}</Link>
              </td>
              <td>{formatCount(turns, "turn")}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {omittedCount > 0 && <p className="hint">{`And ${formatNumber(omittedCount)} more.`}</p>}
    </Panel>
  );
}

export function HistoryPanel({ problem }: { problem: Problem }) {
  return (
    <Panel title="History">
      <ol className="history">
        {problem.history.map(({ at, event, by }, index) => (
          <li key={index}>
            {EVENT_LABELS[event] ?? formatLabel(event)}
            {by && ` by ${by}`}{" "}
            <span className="muted">
              <Time value={at} />
            </span>
          </li>
        ))}
      </ol>
    </Panel>
  );
}
