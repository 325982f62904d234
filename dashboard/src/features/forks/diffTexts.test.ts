import { expect, test } from "vitest";
import { diffTexts, elideUnchanged, type Segment } from "./diffTexts";

const formatSegments = (segments: Segment[] = []) =>
  segments.map(({ text, isChanged }) => (isChanged ? `[${text}]` : text)).join("");

test.each([
  ["Within 30 days.", "Within 14 days.", "Within [30] days.", "Within [14] days."],
  ["Yes you can", "Yes you really can", "Yes you can", "Yes you [really ]can"],
  ["Same text", "Same text", "Same text", "Same text"],
])("diffTexts marks changed words of %j", (before, after, expectedBefore, expectedAfter) => {
  const diff = diffTexts(before, after);
  expect(formatSegments(diff?.before)).toBe(expectedBefore);
  expect(formatSegments(diff?.after)).toBe(expectedAfter);
});

test("diffTexts returns null for missing or unrelated long texts", () => {
  expect(diffTexts(null, "text")).toBeNull();
  expect(diffTexts("a ".repeat(2000), "b ".repeat(2000))).toBeNull();
});

test("elideUnchanged keeps context around each change", () => {
  const filler = "one two three four five six seven";
  const diff = diffTexts(`${filler} A ${filler} B ${filler}`, `${filler} X ${filler} Y ${filler}`);
  expect(formatSegments(elideUnchanged(diff?.after ?? [], 8))).toBe(
    "… six seven [X] one two … six seven [Y] one two …",
  );
});
