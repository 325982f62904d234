import { type ReactNode, useMemo } from "react";
import { Link } from "react-router";
import { ChangePill } from "./ChangePill";
import { formatMetric, METRICS, type Metric, narrowFilters } from "./metrics";
import type { Overview } from "./overviewData";
import { buildBuckets, chooseBucketSize, getIntervalSize } from "./periods";
import { buildLinkedPoints, buildTurnsPath, sumByBucket } from "./stats";
import { type Annotation, TimeChart } from "./TimeChart";

export interface MetricTileProps {
  metric: Metric;
  overview: Overview;
  annotations: Annotation[];
  onBreakDown: (metric: Metric) => void;
  /** Follows the metric's value. */
  children?: ReactNode;
}

function buildPoints(metric: Metric, { scope, series, baseline }: Overview) {
  const bucketMs = chooseBucketSize(scope.period);
  // Percentiles cannot be summed into buckets longer than the API's interval.
  const buckets = buildBuckets(
    scope.period,
    metric === METRICS.latency ? getIntervalSize(bucketMs) : bucketMs,
  );
  const previous = baseline?.previous;
  const references = previous && sumByBucket(buckets, previous.series, previous.offsetMs);
  return buildLinkedPoints(metric, scope, buckets, series).map((point, index) => ({
    ...point,
    reference: references && metric.getValue(references[index]),
  }));
}

export function MetricTile({
  metric,
  annotations,
  overview,
  onBreakDown,
  children,
}: MetricTileProps) {
  const { scope, total, baseline } = overview;
  const points = useMemo(() => buildPoints(metric, overview), [metric, overview]);
  const filters = narrowFilters(metric, total, scope.filters);
  return (
    <section className="panel metric" aria-label={metric.label} data-metric={metric.name}>
      <header>
        <h2 title={metric.score?.name}>{metric.label}</h2>
        <span className="hint">{metric.getDetail(total)}</span>
      </header>
      <div className="metric-value">
        <Link className="value" to={buildTurnsPath({ ...scope, filters })}>
          {formatMetric(metric, total)}
        </Link>
        {children}
        {baseline && (
          <ChangePill
            metric={metric}
            before={baseline.before}
            after={baseline.after ?? total}
            showsValues={!baseline.previous}
          />
        )}
        <button
          type="button"
          className="link"
          aria-label={`Break down ${metric.label}`}
          onClick={() => onBreakDown(metric)}
        >
          Break down
        </button>
      </div>
      <TimeChart
        title={metric.label}
        shape={metric.shape}
        format={metric.format}
        points={points}
        annotations={annotations}
      />
    </section>
  );
}
