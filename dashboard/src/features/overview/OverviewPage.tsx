import { useQuery } from "@tanstack/react-query";
import { useEffect, useMemo, useRef } from "react";
import { Link } from "react-router";
import { refetchQueries, useApi } from "@/api/queries";
import { buildAgentPath } from "@/app/links";
import { usePageQuery, usePathIds } from "@/app/location";
import { ActionButton } from "@/components/Buttons";
import { Empty, QueryView } from "@/components/Feedback";
import { AgentHeader, Page } from "@/components/Page";
import { Time } from "@/components/Values";
import { ProblemSection } from "@/features/problems/ProblemSection";
import { FilterBar } from "@/features/search/FilterBar";
import { type Filters, isLabelParameter, omitFilters, toFilters } from "@/features/search/filters";
import { IndexingNotice } from "@/features/search/IndexingNotice";
import { getPollInterval } from "@/features/search/indexing";
import { useScoreNames } from "@/features/search/scoreNames";
import { Breakdown } from "./Breakdown";
import { EnvironmentNote } from "./EnvironmentNote";
import { MetricGrid } from "./MetricGrid";
import type { Group, Metric } from "./metrics";
import { DEFAULT_PRESET, fetchOverview, type Overview } from "./overviewData";
import { listScoreMetrics } from "./scoreMetrics";
import {
  countTurns,
  findDefaultEnvironment,
  getLastSeen,
  STATS_POLL_INTERVAL_MS,
  STATS_QUERY_OPTIONS,
} from "./stats";

function NoTurns({ agentId, environments }: { agentId: string; environments: Group[] }) {
  if (!environments.length) {
    return <Empty title="No turns">This agent has none, or they have all expired.</Empty>;
  }
  const lastSeen = new Date(Math.max(...environments.map(getLastSeen))).toISOString();
  return (
    <Empty title="No turns match in this period">
      The agent's latest turn was <Time value={lastSeen} />.{" "}
      <Link to={buildAgentPath(agentId, "/overview", { period: "all", environments: "all" })}>
        Show all turns
      </Link>
    </Empty>
  );
}

function Figures({ overview }: { overview: Overview }) {
  const [, updateQuery] = usePageQuery();
  const breakdownRef = useRef<HTMLElement>(null);
  const { scope, total } = overview;
  const scores = useScoreNames(scope.agentId, Object.keys(total.scores ?? {}).length > 0);
  const scoreMetrics = useMemo(() => listScoreMetrics(scores, total), [scores, total]);
  function showBreakdown({ name, score }: Metric) {
    const byLabel = { by: name, compare: null, baseline: null };
    updateQuery(score?.kind === "categorical" ? byLabel : { metric: name }, { push: true });
    breakdownRef.current?.scrollIntoView({ block: "nearest" });
  }
  const hasReleases = overview.releases.some(({ key }) => key.release);
  return (
    <>
      <MetricGrid overview={overview} scoreMetrics={scoreMetrics} onBreakDown={showBreakdown} />
      <Breakdown
        scope={scope}
        total={total}
        scoreMetrics={scoreMetrics}
        defaultDimension={hasReleases ? "release" : "model"}
        ref={breakdownRef}
      />
    </>
  );
}

export default function OverviewPage() {
  const { agentId } = usePathIds();
  const [pageQuery, updateQuery] = usePageQuery();
  const query = toFilters(pageQuery);

  const environments = useApi(
    "/agents/{agentId}/stats",
    { path: { agentId }, query: { group_by: "environment" } },
    {
      ...STATS_QUERY_OPTIONS,
      refetchInterval: ({ state: { data } }) =>
        getPollInterval(STATS_POLL_INTERVAL_MS, data?.pending, countTurns(data?.groups)),
    },
  );
  const groups = environments.data?.groups ?? [];
  const isUnindexed = Boolean(environments.data?.pending) && !groups.length;
  const hasEnvironmentChoice =
    query.environment || query.environments || query.missing?.includes("environment");
  const defaultEnvironment = hasEnvironmentChoice ? null : findDefaultEnvironment(groups);
  useEffect(() => {
    // Depends on `pageQuery`: a click can replace the URL before the default has rendered.
    if (defaultEnvironment && !pageQuery.has("environment")) {
      updateQuery({ environment: defaultEnvironment });
    }
  }, [defaultEnvironment, pageQuery, updateQuery]);

  const labelParameters = Object.keys(query).filter(isLabelParameter);
  const selection = omitFilters(query, "by", "metric", "compare", "baseline", ...labelParameters);
  const overview = useQuery({
    queryKey: ["overview", agentId, selection],
    queryFn: ({ signal }) => fetchOverview(agentId, selection, signal),
    enabled: Boolean(environments.data) && !isUnindexed && !defaultEnvironment,
    refetchInterval: ({ state: { data } }) =>
      getPollInterval(STATS_POLL_INTERVAL_MS, data?.pendingCount, countTurns(groups)),
    ...STATS_QUERY_OPTIONS,
  });

  // Without `environments=all`, removing the last environment would select production again.
  const buildOverviewPath = (next: Filters) =>
    buildAgentPath(
      agentId,
      "/overview",
      query.environment && !next.environment ? { ...next, environments: "all" } : next,
    );
  return (
    <Page name="overview" title={`${agentId} overview`}>
      <AgentHeader agentId={agentId} currentTab="Overview" />
      <div className="stack tight">
        <FilterBar
          agentId={agentId}
          query={query}
          defaultPreset={DEFAULT_PRESET}
          buildPagePath={buildOverviewPath}
        >
          <ActionButton className="quiet" onAction={refetchQueries}>
            Refresh
          </ActionButton>
        </FilterBar>
        <EnvironmentNote groups={overview.data?.environments ?? []} query={query} />
      </div>
      <div className="stack overview">
        <ProblemSection agentId={agentId} />
        {isUnindexed ? (
          <IndexingNotice pendingCount={environments.data?.pending ?? 0} />
        ) : (
          <QueryView query={environments.data ? overview : { ...environments, data: undefined }}>
            {(data) => (
              <>
                <IndexingNotice pendingCount={data.pendingCount} />
                {data.total.turns ? (
                  <Figures key={JSON.stringify(selection)} overview={data} />
                ) : (
                  <NoTurns agentId={agentId} environments={groups} />
                )}
              </>
            )}
          </QueryView>
        )}
      </div>
    </Page>
  );
}
