import { Link } from "react-router";
import { Icon } from "@/components/Icon";
import {
  clearDimension,
  formatFilterValue,
  getFilterLabel,
  setFilterValue,
} from "@/features/search/filters";
import { formatMetric, type Group, METRICS, type Metric, narrowFilters } from "./metrics";
import { getValueRange, Plot } from "./Plot";
import { buildBuckets } from "./periods";
import { buildTurnsPath, getIntervalName, type Scope, sumByBucket } from "./stats";

export interface BreakdownData {
  scope: Required<Scope>;
  dimension: string;
  bucketMs: number;
  groups: Group[];
  /** Grouped by time and by `dimension`. */
  series: Group[];
  omittedCount: number;
}

interface BreakdownTableProps {
  data: BreakdownData;
  rows: Group[];
  selectedRows: Group[];
  metrics: Metric[];
  sortMetric: Metric;
  onSort: (metric: Metric) => void;
  onToggle: (row: Group) => void;
}

/** Returns the search for the turns that `metric` counts in `row`. */
export function buildCellPath(
  scope: Required<Scope>,
  dimension: string,
  row: Group,
  metric: Metric,
): string {
  const rowFilters = setFilterValue(scope.filters, dimension, row.key[dimension]);
  const filters =
    dimension === "tool" && metric === METRICS.tool_errors && row.tool_errors
      ? { ...clearDimension(scope.filters, dimension), failed_tool: rowFilters.tool }
      : narrowFilters(metric, row, rowFilters);
  return buildTurnsPath({ ...scope, filters });
}

export function BreakdownTable({
  data: { scope, dimension, bucketMs, series },
  rows,
  selectedRows,
  metrics,
  sortMetric,
  onSort,
  onToggle,
}: BreakdownTableProps) {
  const buckets = buildBuckets(scope.period, bucketMs);
  const seriesByValue = Map.groupBy(series, ({ key }) => key[dimension]);
  const trends = rows.map(({ key }) =>
    sumByBucket(buckets, seriesByValue.get(key[dimension]) ?? []).map((group, index) => ({
      bucket: buckets[index],
      value: sortMetric.getValue(group),
    })),
  );
  const range = getValueRange(trends.flat());

  function renderRow(row: Group, index: number) {
    const value = row.key[dimension];
    const name = formatFilterValue(dimension, value);
    return (
      <tr key={JSON.stringify(value)}>
        <td className="tick">
          <input
            type="checkbox"
            aria-label={`Compare ${name}`}
            checked={selectedRows.includes(row)}
            onChange={() => onToggle(row)}
          />
        </td>
        <td className="main">
          <div className="line">
            <Link
              className={value == null ? "cover muted" : "cover"}
              to={buildCellPath(scope, dimension, row, METRICS.turns)}
              title={name}
            >
              {name}
            </Link>
          </div>
        </td>
        <td className="optional">
          <Plot points={trends[index]} shape={sortMetric.shape} range={range} />
        </td>
        {metrics.map((metric) => (
          <td key={metric.name} className={metric === sortMetric ? "figure sorted" : "figure"}>
            {metric.getValue(row) == null ? (
              formatMetric(metric, row)
            ) : (
              <Link
                to={buildCellPath(scope, dimension, row, metric)}
                title={metric.getDetail(row) || undefined}
              >
                {formatMetric(metric, row)}
              </Link>
            )}
          </td>
        ))}
      </tr>
    );
  }

  return (
    <div className="panel table">
      <table>
        <thead>
          <tr>
            <th className="tick" scope="col">
              <span className="unseen">Compare</span>
            </th>
            <th className="main" scope="col">
              {getFilterLabel(dimension)}
            </th>
            <th className="optional" scope="col">
              <span className="metric-label">{sortMetric.label}</span>
              {` by ${getIntervalName(bucketMs)}`}
            </th>
            {metrics.map((metric) => (
              <th
                key={metric.name}
                className="figure"
                scope="col"
                aria-sort={metric === sortMetric ? "descending" : undefined}
              >
                <button type="button" className="link" onClick={() => onSort(metric)}>
                  <span className="metric-label" title={metric.score?.name}>
                    {metric.label}
                  </span>
                  {metric === sortMetric && <Icon name="down" />}
                </button>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{rows.map(renderRow)}</tbody>
      </table>
    </div>
  );
}
