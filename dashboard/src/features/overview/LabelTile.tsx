import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { usePageQuery } from "@/app/location";
import { QueryView } from "@/components/Feedback";
import { Options } from "@/components/Form";
import { SCORE_PREFIX } from "@/features/search/filters";
import type { ScoreName } from "@/features/search/scoreNames";
import { MetricTile, type MetricTileProps } from "./MetricTile";
import { chooseBucketSize } from "./periods";
import { buildLabelMetric, toLabelShare } from "./scoreMetrics";
import { buildTimeGrouping, fetchStats, sumGroups } from "./stats";

/** The share of one label of a categorical `score` over time. The query string selects the label. */
export function LabelTile({ score, overview, ...props }: MetricTileProps & { score: ScoreName }) {
  const { scope } = overview;
  const dimension = SCORE_PREFIX + score.name;
  const [pageQuery, updateQuery] = usePageQuery();
  const parameter = `label.${score.name}`;
  const labels = score.labels.map(({ label }) => label);
  const label = labels.find((other) => other === pageQuery.get(parameter)) ?? labels[0];
  const query = useQuery({
    queryKey: ["labelSeries", scope, dimension, overview.total],
    queryFn: ({ signal }) =>
      fetchStats(scope, signal, buildTimeGrouping(chooseBucketSize(scope.period), dimension)),
    placeholderData: keepPreviousData,
    refetchOnWindowFocus: false, // the overview's refetch changes the key
  });
  return (
    <QueryView query={query}>
      {({ groups }) => {
        const series = groups
          .filter(({ key }) => key[dimension] != null)
          .map((group) => toLabelShare(group, score.name, label));
        return (
          <MetricTile
            {...props}
            metric={buildLabelMetric(score, label)}
            overview={{ ...overview, series, total: sumGroups(series), baseline: null }}
          >
            <select
              aria-label={`Label of ${score.name}`}
              value={label}
              onChange={({ target }) => updateQuery({ [parameter]: target.value }, { push: true })}
            >
              <Options options={labels.map((name) => [name, name])} />
            </select>
          </MetricTile>
        );
      }}
    </QueryView>
  );
}
