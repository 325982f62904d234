import { expect, test } from "vitest";
import { formatDuration, formatMoney } from "./format";

test.each([
  [null, "–"],
  [0.4, "<1 ms"],
  [9999, "9,999 ms"],
  [12_340, "12.3 s"],
  [7_200_000, "2.0 h"],
])("formats %s ms as %s", (ms, expected) => expect(formatDuration(ms)).toBe(expected));

test.each([
  [0, "0.00¢"],
  [0.0004, "<0.001¢"],
  [99.996, "$1.00"],
  [123_456, "$1,234.56"],
])("formats %s cents as %s", (cents, expected) => expect(formatMoney(cents)).toBe(expected));
