import { expect, test } from "vitest";
import { splitText } from "./text";

test.each([2, 3, 7, 16])("splits at %s without losing text or a surrogate", (maxLength) => {
  const text = "a😀\nbc😀😀 d\n\n😀".repeat(20);
  const chunks = splitText(text, maxLength);
  expect(chunks.join("")).toBe(text);
  expect(chunks.filter((chunk) => chunk.length > maxLength || !chunk.isWellFormed())).toEqual([]);
});
