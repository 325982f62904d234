import { expect, test } from "vitest";
import { type ItemKeys, matchItems } from "./matchItems";

const matchKeys = (before: ItemKeys[], after: ItemKeys[]) =>
  matchItems(before, after, (item) => item);

test("matchItems ignores key order", () => {
  const before = [{ subject: { a: 1, b: 2 }, outcome: "ok" }];
  expect(matchKeys(before, [{ subject: { b: 2, a: 1 }, outcome: "ok" }]).isSame).toBe(true);
});

test("matchItems pairs equal items before items with the same subject", () => {
  const [packed, sent, lost] = ["packed", "sent", "lost"].map((outcome) => ({
    subject: "track",
    outcome,
  }));
  const { before, isSame } = matchKeys([packed, sent], [sent, lost]);
  expect(before).toMatchObject([
    { counterpart: lost, isEqual: false },
    { counterpart: sent, isEqual: true },
  ]);
  expect(isSame).toBe(false);
});
