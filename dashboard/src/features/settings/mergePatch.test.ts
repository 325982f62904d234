import { expect, test } from "vitest";
import { computeMergePatch, selectPatchedValues } from "./mergePatch";

const before = { tools: { refund: { price: 1, gated: true }, search: { price: 3 } } };

test("patches only edited fields and removed entries", () => {
  const patch = computeMergePatch(before, { tools: { refund: { price: 2, gated: true } } });
  expect(patch).toEqual({ tools: { refund: { price: 2 }, search: null } });
  expect(selectPatchedValues(before, patch)).toEqual({
    tools: { refund: { price: 1 }, search: { price: 3 } },
  });
});

test("treats an unchecked box as unset", () => {
  expect(computeMergePatch({ tool: {} }, { tool: { gated: false } })).toEqual({});
});

test("does not mistake inherited properties for entries", () => {
  expect(computeMergePatch({}, { constructor: { price: 1 } })).toEqual({
    constructor: { price: 1 },
  });
});
