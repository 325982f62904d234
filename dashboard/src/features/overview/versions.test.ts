import { expect, test } from "vitest";
import { compareVersions, intersectPeriods } from "./versions";

test.each([
  ["1.9", 2, "v1.10", 1],
  ["blue", 1, "amber", 2],
  ["9123456", 1, "1234567", 2],
  [null, 1, "1.0", 2],
])("%s, first seen at %d, is older than %s at %d", (name, firstSeen, newName, newFirstSeen) => {
  const [older, newer] = [
    { name, firstSeen },
    { name: newName, firstSeen: newFirstSeen },
  ];
  expect([newer, older].sort(compareVersions)).toEqual([older, newer]);
});

test.each([
  [{ since: 100, until: 200 }, null, false],
  [{ since: 50, until: 200 }, { since: 50, until: 100 }, false],
  [{ since: 2, until: 101 }, { since: 2, until: 100 }, true],
])("intersectPeriods intersects 0–100 with %o", (period, overlap, isSamePeriod) => {
  expect(intersectPeriods({ since: 0, until: 100 }, period)).toEqual({ overlap, isSamePeriod });
});
