// The order and the common period of two releases or prompt versions.

import type { Period } from "./periods";

// At most six digits a part, which excludes a commit hash that has no letter.
const VERSION_NUMBER = /^v?\d{1,6}(\.\d{1,6})*$/i;
const MIN_COMMON_FRACTION = 0.9;

export interface Version {
  name: string | null;
  /** Over the retention window. Inside a period, the first turn of either version can be first. */
  firstSeen: number;
}

/** Sorts the older version first: by number if both have one, or else by first turn. */
export function compareVersions(a: Version, b: Version): number {
  const [first, second] = [a, b].map(({ name }) =>
    name && VERSION_NUMBER.test(name) ? name.replace(/^v/i, "") : null,
  );
  const order = first && second && first.localeCompare(second, "en", { numeric: true });
  return order || a.firstSeen - b.firstSeen;
}

/** Returns the intersection of `a` and `b`, if any, and whether it covers nearly all of both. */
export function intersectPeriods(a: Period, b: Period) {
  const [since, until] = [Math.max(a.since, b.since), Math.min(a.until, b.until)];
  const unionMs = Math.max(a.until, b.until) - Math.min(a.since, b.since);
  return {
    overlap: since < until ? { since, until } : null,
    isSamePeriod: until - since >= unionMs * MIN_COMMON_FRACTION,
  };
}
