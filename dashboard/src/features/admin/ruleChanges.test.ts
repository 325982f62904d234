import { expect, test } from "vitest";
import { diffEntries } from "./ruleChanges";

test("reports added and removed lines", () => {
  expect(diffEntries(["a", "b"], "b\r\n\n c \n", true)).toEqual({ added: ["c"], removed: ["a"] });
});

test("keeps an entry that spans lines", () => {
  expect(diffEntries(["a\nb"], "a\nb", false)).toEqual({ added: [], removed: [] });
});

test("ignores padding around a saved entry", () => {
  expect(diffEntries(["a"], " a ", true)).toEqual({ added: [], removed: [] });
});
