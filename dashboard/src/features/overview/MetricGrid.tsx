// Each metric over time, against the previous period, with releases annotated.

import { useState } from "react";
import { formatNumber } from "@/lib/format";
import { LabelTile } from "./LabelTile";
import { MetricTile } from "./MetricTile";
import { METRICS, type Metric } from "./metrics";
import type { Overview } from "./overviewData";
import { getFirstSeen } from "./stats";

const INITIAL_SCORE_TILES = 6;

interface MetricGridProps {
  overview: Overview;
  scoreMetrics: Metric[];
  onBreakDown: (metric: Metric) => void;
}

export function MetricGrid({ scoreMetrics, ...props }: MetricGridProps) {
  const [isExpanded, setIsExpanded] = useState(false);
  const { scope, releases, firstSeen, baseline } = props.overview;
  const { since, until } = scope.period;
  const annotations = releases
    .map((group) => {
      const label = group.key.release ?? "";
      return { time: getFirstSeen(group), label, description: `Release ${label} first seen` };
    })
    .filter(({ time, label }) => label && time > firstSeen && time >= since && time < until)
    .sort((a, b) => a.time - b.time);
  const visibleScores = isExpanded ? scoreMetrics : scoreMetrics.slice(0, INITIAL_SCORE_TILES);
  function renderTile(metric: Metric) {
    const tileProps = { metric, annotations, ...props };
    return metric.score?.kind === "categorical" ? (
      <LabelTile key={metric.name} score={metric.score} {...tileProps} />
    ) : (
      <MetricTile key={metric.name} {...tileProps} />
    );
  }
  return (
    <>
      <div className="metrics">{Object.values(METRICS).map(renderTile)}</div>
      {scoreMetrics.length > 0 && (
        <section className="score-metrics" aria-label="Scores">
          <header>
            <h2>Scores</h2>
            {visibleScores.length < scoreMetrics.length && (
              <button type="button" className="link" onClick={() => setIsExpanded(true)}>
                {`Show all ${formatNumber(scoreMetrics.length)} scores`}
              </button>
            )}
          </header>
          <div className="metrics">{visibleScores.map(renderTile)}</div>
        </section>
      )}
      <p className="hint chart-key">
        {baseline?.previous && <span className="dashed">Previous period</span>}
        {annotations.length > 0 && <span className="marks">New release</span>}
        {baseline && (
          <span>
            {baseline.previous
              ? "Changes are relative to the previous period."
              : "There is no complete previous period, so changes compare this period's first half with its second."}
          </span>
        )}
      </p>
    </>
  );
}
