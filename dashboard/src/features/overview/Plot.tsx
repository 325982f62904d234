// The canvas of every chart over time, drawn by uPlot.

import { useLayoutEffect, useRef } from "react";
import uPlot from "uplot";
import { type Bucket, formatTick } from "./periods";

export interface ChartPoint {
  bucket: Bucket;
  value: number | null;
  /** The value of the dashed line. */
  reference?: number | null;
  /** The value as the tooltip and a screen reader give it. */
  label?: string;
  path?: string | null;
}

export interface PlotProps {
  points: ChartPoint[];
  shape: "bars" | "line";
  /** The values at the bottom and top edges, for plots that share a scale. */
  range?: [min: number, max: number];
  /** Formats the y axis. Without it the plot has no axes. */
  format?: (value: number) => string;
}

// `.time-chart .area` in time-chart.css has the same insets, so that its links cover the bars.
const Y_AXIS_WIDTH = 56;
const X_AXIS_HEIGHT = 18;
const TOP_PADDING = 16;
const MIN_BAR_FRACTION = 0.02;
const DARK_SCHEME = matchMedia("(prefers-color-scheme: dark)");

/** Returns the smallest range that includes zero and the values of `points`. */
export function getValueRange(points: ChartPoint[]): [min: number, max: number] {
  const values = points.flatMap(({ value, reference }) => [value ?? 0, reference ?? 0]);
  return [values.reduce((a, b) => Math.min(a, b), 0), values.reduce((a, b) => Math.max(a, b), 0)];
}

function roundAxisLimit(value: number): number {
  if (value <= 0) return value && -roundAxisLimit(-value);
  const unit = 10 ** Math.floor(Math.log10(value));
  const steps = [1, 1.5, 2, 3, 4, 5, 6, 8].filter((step) => step !== 1.5 || unit !== 1);
  return unit * (steps.find((step) => step * unit >= value) ?? 10);
}

/** A canvas understands neither custom properties nor `light-dark()`, so CSS resolves them. */
function readTheme(element: HTMLElement) {
  const { accentColor, color, borderColor, fontFamily } = getComputedStyle(element);
  return { series: accentColor, text: color, grid: borderColor, font: `11px ${fontFamily}` };
}

const setOpacity = (color: string, alpha: number) =>
  color.replace(/^rgb\((.*)\)$/, `rgba($1, ${alpha})`);

/** Returns the indexes of the values that have no neighbour, and so no line segment. */
function findIsolatedPoints({ data }: uPlot, seriesIndex: number): number[] {
  const values = data[seriesIndex];
  return [...values.keys()].filter(
    (index) => values[index] != null && values[index - 1] == null && values[index + 1] == null,
  );
}

function createPlot(element: HTMLElement, { points, shape, range, format }: PlotProps) {
  const theme = readTheme(element);
  const limits = (range ?? getValueRange(points)).map((limit) =>
    format ? roundAxisLimit(limit) : limit,
  );
  const [yMin, yMax] = limits.some(Boolean) ? limits : [0, 1];
  const buildLine = (stroke: string, width: number): uPlot.Series => ({
    stroke,
    width,
    points: { show: false, filter: findIsolatedPoints, size: 2 * width, width: 0, fill: stroke },
  });
  const buildBars = (fill: string): uPlot.Series => ({
    fill,
    width: 0,
    paths: uPlot.paths.bars?.({ size: [0.76] }),
    points: { show: false },
  });
  const getBarValues = (isPartial: boolean) =>
    points.map(({ bucket: { start, end, since, until }, value }) =>
      value && isPartial === (since !== start || until !== end)
        ? Math.sign(value) * Math.max(Math.abs(value), (yMax - yMin) * MIN_BAR_FRACTION)
        : null,
    );
  const layers: [uPlot.Series, (number | null)[]][] =
    shape === "bars"
      ? [
          [buildBars(theme.series), getBarValues(false)],
          [buildBars(setOpacity(theme.series, 0.5)), getBarValues(true)],
        ]
      : [
          [
            { ...buildLine(theme.series, 1.75), fill: setOpacity(theme.series, 0.12) },
            points.map(({ value }) => value),
          ],
        ];
  layers.push([
    { ...buildLine(theme.text, 1), dash: [2 * devicePixelRatio, 3 * devicePixelRatio] },
    points.map(({ reference }) => reference ?? null),
  ]);
  const axis = {
    show: Boolean(format),
    stroke: theme.text,
    font: theme.font,
    ticks: { show: false },
  };
  const options: uPlot.Options = {
    width: element.clientWidth,
    height: element.clientHeight,
    ms: 1,
    padding: [format ? TOP_PADDING : 0, 0, 0, 0],
    cursor: { show: false },
    legend: { show: false },
    scales: {
      x: { range: () => [points[0].bucket.start, points[points.length - 1].bucket.end] },
      y: { range: () => [yMin, yMax] },
    },
    axes: [
      {
        ...axis,
        size: X_AXIS_HEIGHT,
        gap: 5,
        space: (_plot, _axis, _min, _max, width) => Math.max(60, width / 10),
        grid: { show: false },
        // The canvas would clip a label at its right edge.
        values: (plot, times) =>
          times.map((time) =>
            plot.valToPos(time, "x") > plot.width - Y_AXIS_WIDTH - 24 ? "" : formatTick(time),
          ),
      },
      {
        ...axis,
        size: Y_AXIS_WIDTH,
        gap: 7,
        grid: { stroke: theme.grid, width: 1 },
        splits: () => [yMin, yMin && yMax ? 0 : (yMin + yMax) / 2, yMax],
        values: () => [
          yMin ? (format?.(yMin) ?? "") : "0",
          "",
          limits.some(Boolean) ? (format?.(yMax) ?? "") : "",
        ],
      },
    ],
    series: [{}, ...layers.map(([series]) => series)],
  };
  const times = points.map(({ bucket }) => (bucket.start + bucket.end) / 2);
  return new uPlot(options, [times, ...layers.map(([, values]) => values)], element);
}

/** Decorative: `TimeChart` adds the accessible links. */
export function Plot({ points, shape, range, format }: PlotProps) {
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const element = ref.current as HTMLDivElement;
    let plot: uPlot | undefined;
    const redraw = () => {
      plot?.destroy();
      const isDrawable = points.length > 0 && element.clientWidth > 0;
      plot = isDrawable ? createPlot(element, { points, shape, range, format }) : undefined;
    };
    const observer = new ResizeObserver(redraw); // also reports the initial size
    observer.observe(element);
    DARK_SCHEME.addEventListener("change", redraw);
    return () => {
      observer.disconnect();
      DARK_SCHEME.removeEventListener("change", redraw);
      plot?.destroy();
    };
  }, [points, shape, range, format]);
  return <div className={format ? "plot-canvas" : "plot-canvas sparkline"} aria-hidden ref={ref} />;
}
