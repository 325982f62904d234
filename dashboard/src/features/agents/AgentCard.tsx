import { useQuery } from "@tanstack/react-query";
import { useEffect, useRef, useState } from "react";
import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { formatError } from "@/api/errors";
import { buildAgentPath } from "@/app/links";
import { canDebug } from "@/app/session";
import { Loading } from "@/components/Feedback";
import { Fact, Time } from "@/components/Values";
import { ChangePill } from "@/features/overview/ChangePill";
import { formatMetric, METRICS } from "@/features/overview/metrics";
import { Plot } from "@/features/overview/Plot";
import { buildBuckets, chooseBucketSize, DAY_MS } from "@/features/overview/periods";
import {
  buildLinkedPoints,
  buildTimeGrouping,
  countTurns,
  fetchStats,
  fetchTotal,
  findDefaultEnvironment,
  type Scope,
  STATS_POLL_INTERVAL_MS,
  STATS_QUERY_OPTIONS,
} from "@/features/overview/stats";
import { AgentProblems } from "@/features/problems/ProblemLinks";
import { getPollInterval } from "@/features/search/indexing";
import { formatCount } from "@/lib/format";

const CARD_METRICS = [
  METRICS.turns,
  METRICS.failed,
  METRICS.tool_errors,
  METRICS.thumbs_down,
  METRICS.latency,
  METRICS.cost_per_turn,
];

/** Loads the last 24 hours, the 6 days before them, and the week's turns over time. */
async function fetchHealth(agentId: string, signal: AbortSignal) {
  const until = Date.now();
  const week = { since: until - 7 * DAY_MS, until };
  const { groups, pending } = await fetchStats({ agentId, filters: {}, period: week }, signal, {
    group_by: "environment",
  });
  const pollIntervalMs = getPollInterval(STATS_POLL_INTERVAL_MS, pending, countTurns(groups));
  if (!groups.length)
    return { pollIntervalMs, note: pending ? "Still indexing." : "No turns in the last 7 days." };
  const environment = findDefaultEnvironment(groups);
  const scope: Scope = { agentId, filters: environment ? { environment: [environment] } : {} };
  const bucketMs = chooseBucketSize(week);
  const [after, before, series] = await Promise.all([
    fetchTotal({ ...scope, period: { since: until - DAY_MS, until } }, signal),
    fetchTotal({ ...scope, period: { since: week.since, until: until - DAY_MS } }, signal),
    fetchStats({ ...scope, period: week }, signal, buildTimeGrouping(bucketMs)),
  ]);
  const notes = [
    `Last 24 hours${before.turns ? ", against the previous 6 days" : ""}`,
    environment ?? (groups.length > 1 && `${groups.length} environments combined`),
    pending > 0 && `about ${formatCount(pending, "turn")} not yet counted`,
  ];
  const points = buildLinkedPoints(
    METRICS.turns,
    scope,
    buildBuckets(week, bucketMs),
    series.groups,
  );
  return {
    pollIntervalMs,
    note: notes.filter(Boolean).join(" · "),
    figures: { before, after, points },
  };
}

/** Each agent takes several queries, so only a card in the viewport loads and polls. */
function AgentHealth({ agentId }: { agentId: string }) {
  const ref = useRef<HTMLDivElement>(null);
  const [isVisible, setIsVisible] = useState(false);
  useEffect(() => {
    const observer = new IntersectionObserver((entries) =>
      setIsVisible(entries[entries.length - 1].isIntersecting),
    );
    observer.observe(ref.current as HTMLDivElement);
    return () => observer.disconnect();
  }, []);
  const { data, error, isLoading } = useQuery({
    queryKey: ["agentHealth", agentId],
    queryFn: ({ signal }) => fetchHealth(agentId, signal),
    enabled: isVisible,
    refetchInterval: ({ state }) => state.data?.pollIntervalMs ?? STATS_POLL_INTERVAL_MS,
    ...STATS_QUERY_OPTIONS,
  });
  const figures = data?.figures;
  return (
    <div className="vitals" ref={ref}>
      {isLoading && <Loading />}
      {figures && (
        <>
          <div title="Turns in the last 7 days">
            <Plot points={figures.points} shape="bars" />
          </div>
          <dl className="health">
            {CARD_METRICS.map((metric) => (
              <Fact key={metric.name} name={metric.label}>
                <strong>{formatMetric(metric, figures.after)}</strong>
                {/* One day's count is not comparable with that of six days. */}
                {metric !== METRICS.turns && (
                  <ChangePill metric={metric} before={figures.before} after={figures.after} />
                )}
              </Fact>
            ))}
          </dl>
        </>
      )}
      {data && <p className="hint">{data.note}</p>}
      {error && <p className="hint">{`Its figures could not be loaded. ${formatError(error)}`}</p>}
      <AgentProblems agentId={agentId} isVisible={isVisible} />
    </div>
  );
}

export function AgentCard({ agent: { id, last_active_at } }: { agent: Schemas["AgentView"] }) {
  return (
    <article className="panel agent">
      <header>
        <h2>
          <Link className="cover" to={buildAgentPath(id, canDebug() ? "/overview" : "")}>
            {id}
          </Link>
        </h2>
        <p className="hint">
          Last active <Time value={last_active_at} />
        </p>
      </header>
      {canDebug() && (
        <>
          <AgentHealth agentId={id} />
          <p className="links">
            <Link to={buildAgentPath(id)}>Conversations</Link>
            <Link to={buildAgentPath(id, "/search")}>Search</Link>
            <Link to={buildAgentPath(id, "/configure")}>Settings</Link>
          </p>
        </>
      )}
    </article>
  );
}
