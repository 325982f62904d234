import { expect, test } from "vitest";
import { addFilterValue, describeTurns, setFilterValue, toFilters } from "./filters";

const NAMES = {
  document: new Map([["d1", "returns-2023.pdf"]]),
  problem: new Map([["b0bb", "track fails"]]),
};

test.each([
  ["document=d1&followed=true", "10 answers based on returns-2023.pdf"],
  ["document=d1&chunk=4&followed=true", "10 answers based on returns-2023.pdf (chunk 4)"],
  ["document=d2&followed=true&release=2", "10 answers based on d2 with release 2"],
  ["document=d1", "10 turns with document returns-2023.pdf"],
  ["problem=b0bb", "10 turns affected by “track fails”"],
  ["problem=expired", "10 turns affected by a problem"],
  ["release=1&release=2&missing=user", "10 turns with release 1 or 2, no user"],
  ["min_score.NPS=-5&score.tone=Rude", "10 turns with min NPS -5, score tone Rude"],
  ["score=note&missing=score.NPS&order=asc", "10 turns with score note, no score NPS"],
  ["since=2026-01-01&what_if=false", "The latest 10 turns"],
])("describeTurns describes %s", (query, expected) => {
  expect(describeTurns(10, toFilters(new URLSearchParams(query)), NAMES)).toBe(expected);
});

test("a value and the absence of a value replace each other", () => {
  const missing = setFilterValue({ release: ["1"] }, "release", null);
  expect(missing).toEqual({ missing: ["release"] });
  expect(addFilterValue(missing, "release", "2")).toEqual({ release: ["2"] });
});
