import { afterEach, expect, test, vi } from "vitest";
import { buildBuckets, chooseBucketSize, HOUR_MS, parseTimestamp } from "./periods";

afterEach(() => vi.unstubAllEnvs());

test.each(["Europe/Oslo", "Asia/Kathmandu"])("buckets partition the period in %s", (timeZone) => {
  vi.stubEnv("TZ", timeZone);
  const until = Date.parse("2026-10-25T03:07:11Z"); // just after daylight saving ends in Europe
  for (const hours of [1, 5, 24, 72, 168, 720]) {
    const period = { since: until - hours * HOUR_MS, until };
    const buckets = buildBuckets(period, chooseBucketSize(period));
    expect(buckets.length).toBeGreaterThanOrEqual(24);
    expect([...buckets.map(({ since }) => since), until]).toEqual([
      period.since,
      ...buckets.map((bucket) => bucket.until),
    ]);
  }
});

test.each(["2026-01-02T03:00", "2026-01-02T05:00 02:00", "2026-01-02T03:00:00.000Z"])(
  "parseTimestamp reads %s as the API does",
  (text) => expect(parseTimestamp(text)).toBe(Date.UTC(2026, 0, 2, 3)),
);
