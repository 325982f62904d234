import { expect, test } from "vitest";
import { createSegmenter } from "./answerSegments";

const ANSWER = "🙂 **30 days** apply.";
const passage = { start: 0, end: 20, from: [] };
const value = { start: 4, end: 11, from: [], status: "found", step_id: null };
const splitText = createSegmenter(ANSWER, { passages: [passage], values: [value] });

test("converts code point offsets, and gives each claim one tab stop", () => {
  expect(splitText(ANSWER, 0)).toEqual([
    { text: "🙂 **", passage, isTabStop: false },
    { text: "30 days", passage, value, isTabStop: true },
    { text: "** apply.", passage, isTabStop: true },
  ]);
});

test("splits a text node that starts inside the answer", () => {
  expect(splitText(" apply.", 14)).toEqual([{ text: " apply.", passage, isTabStop: true }]);
});
