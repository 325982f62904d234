import { type KeyboardEvent, useState } from "react";
import { Link } from "react-router";
import { type ChartPoint, Plot, type PlotProps } from "./Plot";
import { formatPeriod } from "./periods";

/** A vertical line at `time`, such as a release. */
export interface Annotation {
  time: number;
  label: string;
  description: string;
}

interface TimeChartProps extends PlotProps {
  title: string;
  format: (value: number) => string;
  /** Sorted by time. */
  annotations?: Annotation[];
  /** Follows a point's `reference` value in the tooltip. */
  referenceLabel?: string;
}

const ANNOTATION_WIDTH_PERCENT = 14;
const MAX_TOOLTIP_ANNOTATIONS = 3;
const OFFSET_BY_KEY: Record<string, number | undefined> = {
  ArrowLeft: -1,
  ArrowRight: 1,
  Home: Number.NEGATIVE_INFINITY,
  End: Number.POSITIVE_INFINITY,
};

function moveFocus(event: KeyboardEvent<HTMLAnchorElement>) {
  const offset = OFFSET_BY_KEY[event.key];
  if (!offset || event.altKey || event.metaKey) return;
  event.preventDefault();
  const links = [...(event.currentTarget.parentElement?.querySelectorAll("a") ?? [])];
  const index = links.indexOf(event.currentTarget) + offset;
  links[Math.max(0, Math.min(index, links.length - 1))].focus();
}

/** A plot with a link over each bucket. The links are one tab stop, and arrow keys move among them. */
export function TimeChart({
  title,
  annotations = [],
  referenceLabel = "in the previous period",
  ...plot
}: TimeChartProps) {
  const [activeStart, setActiveStart] = useState<number>();
  const { points, format } = plot;
  if (!points.length) return null;
  const [start, end] = [points[0].bucket.start, points[points.length - 1].bucket.end];
  const toPercent = (time: number) => ((time - start) / (end - start)) * 100;
  const linkedPoints = points.filter(({ path }) => path);
  const activePoint = linkedPoints.find(({ bucket }) => bucket.start === activeStart);

  let occupiedPercent = 0;
  function renderAnnotation({ time, label, description }: Annotation) {
    const left = toPercent(time);
    if (left < 0 || left > 100) return null;
    const hasSpace = left >= occupiedPercent;
    if (hasSpace) occupiedPercent = left + ANNOTATION_WIDTH_PERCENT;
    const className = left > 100 - ANNOTATION_WIDTH_PERCENT ? "flag leftward" : "flag";
    return (
      <div key={label} className="annotation" style={{ left: `${left}%` }}>
        {hasSpace && (
          <span className={className} title={description}>
            {label}
          </span>
        )}
      </div>
    );
  }

  function renderTooltip({ bucket, label, reference }: ChartPoint) {
    const center = toPercent((bucket.start + bucket.end) / 2);
    return (
      <div className="tip" aria-hidden style={{ left: `${center}%`, translate: `${-center}%` }}>
        <span>{formatPeriod(bucket)}</span>
        <strong>{label}</strong>
        {reference != null && <span>{`${format(reference)} ${referenceLabel}`}</span>}
        {annotations
          .filter(({ time }) => bucket.start <= time && time < bucket.end)
          .slice(0, MAX_TOOLTIP_ANNOTATIONS)
          .map(({ description }) => (
            <span key={description}>{description}</span>
          ))}
      </div>
    );
  }

  return (
    // biome-ignore lint/a11y/useSemanticElements: a fieldset groups form controls, not links
    <div className="time-chart" role="group" aria-label={`${title} over time`}>
      <Plot {...plot} />
      <div className="area" onPointerLeave={() => setActiveStart(undefined)}>
        {annotations.map(renderAnnotation)}
        {linkedPoints.map(({ bucket, label, path }, index) => (
          <Link
            key={bucket.start}
            to={path as string}
            aria-label={`${formatPeriod(bucket)}: ${label}`}
            tabIndex={index === linkedPoints.length - 1 ? 0 : -1}
            style={{
              left: `${toPercent(bucket.start)}%`,
              right: `${100 - toPercent(bucket.end)}%`,
            }}
            onPointerEnter={() => setActiveStart(bucket.start)}
            onFocus={() => setActiveStart(bucket.start)}
            onBlur={() => setActiveStart(undefined)}
            onKeyDown={moveFocus}
          />
        ))}
        {activePoint && renderTooltip(activePoint)}
      </div>
    </div>
  );
}
