// The rows of a comparison between two values of a dimension.

import { useQuery } from "@tanstack/react-query";
import { Link } from "react-router";
import { formatError } from "@/api/errors";
import { SCORE_PREFIX, setFilterValue } from "@/features/search/filters";
import type { ScoreName } from "@/features/search/scoreNames";
import { buildCellPath } from "./BreakdownTable";
import { ChangePill } from "./ChangePill";
import { formatMetric, type Group, type Metric } from "./metrics";
import { buildLabelMetric, toLabelShare } from "./scoreMetrics";
import { fetchStats, type Scope, sumGroups } from "./stats";

const MAX_LABEL_ROWS = 5;

interface RowProps {
  scope: Required<Scope>;
  dimension: string;
  /** The baseline's group, and the other. */
  pair: Group[];
}

export function MetricRow({ scope, dimension, pair, metric }: RowProps & { metric: Metric }) {
  const lengths = pair.map((group) => Math.max(0, metric.getValue(group) ?? 0));
  const maxLength = Math.max(...lengths) || 1;
  return (
    <tr>
      <th scope="row">
        <span className="metric-label" title={metric.score && metric.label}>
          {metric.label}
        </span>
      </th>
      {pair.map((group, index) => (
        <td key={index}>
          <Link
            to={buildCellPath(scope, dimension, group, metric)}
            title={metric.getDetail(group) || undefined}
          >
            <span>{formatMetric(metric, group)}</span>
            <i style={{ width: `${(100 * lengths[index]) / maxLength}%` }} />
          </Link>
        </td>
      ))}
      <td className="figure">
        <ChangePill metric={metric} before={pair[0]} after={pair[1]} />
      </td>
    </tr>
  );
}

/** The share of each of the most frequent labels of the categorical `score`. */
export function LabelRows({ score, ...props }: RowProps & { score: ScoreName }) {
  const { scope, dimension, pair } = props;
  const scoreDimension = SCORE_PREFIX + score.name;
  const { data, error } = useQuery({
    queryKey: ["labelComparison", props, score.name],
    queryFn: ({ signal }) =>
      Promise.all(
        pair.map(async ({ key }) => {
          const filters = setFilterValue(scope.filters, dimension, key[dimension]);
          const grouping = { group_by: scoreDimension };
          const { groups } = await fetchStats({ ...scope, filters }, signal, grouping);
          return { key, groups: groups.filter((group) => group.key[scoreDimension] != null) };
        }),
      ),
    staleTime: Number.POSITIVE_INFINITY, // the key changes when the breakdown does
  });
  if (error) {
    return (
      <tr>
        <td colSpan={4}>{`${score.name} could not be loaded: ${formatError(error)}`}</td>
      </tr>
    );
  }
  return (
    data &&
    score.labels.slice(0, MAX_LABEL_ROWS).map(({ label }) => (
      <MetricRow
        key={label}
        {...props}
        metric={{ ...buildLabelMetric(score, label), label: `${score.name}: ${label}` }}
        pair={data.map(({ key, groups }) => ({
          ...sumGroups(groups.map((group) => toLabelShare(group, score.name, label))),
          key,
        }))}
      />
    ))
  );
}
