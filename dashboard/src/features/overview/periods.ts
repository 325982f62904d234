// The time range of a page, and the buckets of its charts. Times are local.

import { ApiError } from "@/api/errors";
import type { Filters } from "@/features/search/filters";

/** Epoch milliseconds. `until` is exclusive, and an open end is infinite. */
export interface Period {
  since: number;
  until: number;
}

/** `since` and `until` are the part of the bucket that lies inside the period. */
export interface Bucket extends Period {
  start: number;
  end: number;
}

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

export const PRESETS = new Map([
  ["1h", HOUR_MS],
  ["24h", DAY_MS],
  ["3d", 3 * DAY_MS],
  ["7d", 7 * DAY_MS],
  ["30d", 30 * DAY_MS],
  ["all", Number.POSITIVE_INFINITY],
]);

const MAX_BUCKET_COUNT = 400;
// Each size keeps a bar wide enough to click.
const BUCKET_SIZES: [maxPeriodMs: number, bucketMs: number][] = [
  [90 * MINUTE_MS, MINUTE_MS],
  [6 * HOUR_MS, 5 * MINUTE_MS],
  [2 * DAY_MS, HOUR_MS],
  [4 * DAY_MS, 3 * HOUR_MS],
  [10 * DAY_MS, 6 * HOUR_MS],
];

/** Returns the preset that `query` selects, or null if it has a custom range. */
export function getPreset(query: Filters, defaultPreset: string): string | null {
  return query.since?.[0] || query.until?.[0] ? null : query.period?.[0] || defaultPreset;
}

/** Parses `text` as the API does: in UTC unless it has an offset, whose "+" may be a space. */
export function parseTimestamp(text: string): number {
  const iso = text.replace(/(T.*) (\d\d:\d\d)$/, "$1+$2");
  if (!/^\d{4}-\d\d-\d\d/.test(iso)) return Number.NaN;
  return Date.parse(/:\d\d(\.\d+)?$/.test(iso) && !/[+-]\d\d:\d\d$/.test(iso) ? `${iso}Z` : iso);
}

/** Returns the period that `query` selects. Throws a 422 `ApiError` that names a bad parameter. */
export function parsePeriod(query: Filters, defaultPreset: string, now = Date.now()): Period {
  const preset = getPreset(query, defaultPreset);
  if (preset) {
    const lengthMs = PRESETS.get(preset);
    if (!lengthMs) throw new ApiError(422, `period: it can be ${[...PRESETS.keys()].join(", ")}.`);
    return { since: now - lengthMs, until: Number.POSITIVE_INFINITY };
  }
  const parseBound = (name: string, fallback: number) => {
    const timestamp = query[name]?.[0] ? parseTimestamp(query[name][0]) : fallback;
    if (Number.isNaN(timestamp)) throw new ApiError(422, `${name}: enter a date and a time.`);
    return timestamp;
  };
  const since = parseBound("since", Number.NEGATIVE_INFINITY);
  const until = parseBound("until", Number.POSITIVE_INFINITY);
  if (since >= until) throw new ApiError(422, "until: it has to be later than the start.");
  return { since, until };
}

export function toPeriodFilters({ since, until }: Period): Filters {
  const bounds = Object.entries({ since, until }).filter(([, time]) => Number.isFinite(time));
  return Object.fromEntries(bounds.map(([name, time]) => [name, [new Date(time).toISOString()]]));
}

/** Returns the bucket size for `period`, in milliseconds. */
export function chooseBucketSize({ since, until }: Period): number {
  return BUCKET_SIZES.find(([maxPeriodMs]) => until - since <= maxPeriodMs)?.[1] ?? DAY_MS;
}

/** Returns the size of the stats API's interval that fills buckets of `bucketMs`. */
export function getIntervalSize(bucketMs: number): number {
  return [DAY_MS, HOUR_MS].find((intervalMs) => intervalMs <= bucketMs) ?? MINUTE_MS;
}

/** Buckets follow the local clock, so a day has 23 or 25 hours when daylight saving changes. */
export function buildBuckets({ since, until }: Period, bucketMs: number): Bucket[] {
  const hours = bucketMs / HOUR_MS;
  const edge = new Date(Math.max(since, until - MAX_BUCKET_COUNT * bucketMs));
  const getAlignedHour = () => edge.getHours() - (edge.getHours() % hours);
  if (hours < 1) edge.setTime(+edge - (+edge % bucketMs));
  else edge.setHours(getAlignedHour(), 0, 0, 0);
  const buckets = [];
  while (+edge < until) {
    const start = +edge;
    if (hours <= 1) edge.setTime(start + bucketMs);
    else edge.setHours(getAlignedHour() + hours);
    const overlap = { since: Math.max(start, since), until: Math.min(+edge, until) };
    if (overlap.since < overlap.until) buckets.push({ start, end: +edge, ...overlap });
  }
  return buckets;
}

const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

const isMidnight = (time: number) => new Date(time).setHours(0, 0, 0, 0) === time;
const formatDateTime = (time: number) => `${DATE_FORMAT.format(time)}, ${TIME_FORMAT.format(time)}`;

export const formatTick = (time: number) =>
  (isMidnight(time) ? DATE_FORMAT : TIME_FORMAT).format(time);

export function formatPeriod({ since, until }: Period): string {
  if (!Number.isFinite(until)) return `Since ${formatDateTime(since)}`;
  if (!Number.isFinite(since)) return `Until ${formatDateTime(until)}`;
  const isSameDay = new Date(since).toDateString() === new Date(until - 1).toDateString();
  if (isSameDay && isMidnight(since) && isMidnight(until)) return DATE_FORMAT.format(since);
  return `${formatDateTime(since)} – ${isSameDay ? TIME_FORMAT.format(until) : formatDateTime(until)}`;
}
