import { expect, test } from "vitest";
import { type Checks, mergeCheckInputs } from "./checkInputs";

const STORED = { contains: ["a", "b"], calls: ["refund"], min_scores: { tone: 0.5 } };

test("inputs replace only the checks that they name", () => {
  const inputs = { contains: " c ", matches: "^x ", max_length: "0", "min_scores.a.b": "0" };
  expect(mergeCheckInputs(STORED as unknown as Checks, inputs)).toEqual({
    contains: ["c", "b"],
    calls: ["refund"],
    matches: ["^x "],
    max_length: 0,
    min_scores: { tone: 0.5, "a.b": 0 },
  });
});

test("an empty input removes its check", () => {
  const inputs = { contains: "", json_schema: " ", "min_scores.tone": "" };
  expect(mergeCheckInputs(STORED as unknown as Checks, inputs)).toEqual({
    contains: ["b"],
    calls: ["refund"],
  });
});

test("a malformed schema is an error", () => {
  expect(() => mergeCheckInputs({}, { json_schema: "{" })).toThrow("not valid JSON");
});
