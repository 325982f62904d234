import { expect, test } from "vitest";
import { parseJson } from "./json";

test("round-trips integers beyond 53 bits", () => {
  const text = '{"id":12345678901234567891,"count":2}';
  expect(JSON.stringify(parseJson(text))).toBe(text);
});
