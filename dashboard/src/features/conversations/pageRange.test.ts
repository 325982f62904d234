import { expect, test } from "vitest";
import { extendRange, fetchRangeAround, type PageSource, reloadRange } from "./pageRange";

type Item = { turn_index: number };

/** A list of `state.total` items, whose cursors are ">INDEX" and "<INDEX". */
function createSource(state: { total: number }): PageSource<Item> {
  return {
    getKey: (item) => String(item.turn_index),
    async fetchPage({ cursor = "", start, limit }) {
      const boundary = Number(String(cursor).slice(1) || (start ?? 0));
      const isBackward = String(cursor).startsWith("<");
      const first = isBackward ? Math.max(0, boundary - Number(limit)) : boundary;
      const end = isBackward ? boundary : Math.min(state.total, first + Number(limit));
      return {
        items: Array.from({ length: end - first }, (_, offset) => ({ turn_index: first + offset })),
        previous_cursor: first ? `<${first}` : null,
        next_cursor: end < state.total ? `>${end}` : null,
      };
    },
  };
}

const getBounds = ({ items }: { items: Item[] }) => [items[0].turn_index, items.length];

test("fetchRangeAround fills a page before the last item", async () => {
  const { range, target } = await fetchRangeAround(
    createSource({ total: 400 }),
    {},
    { start: 399 },
  );
  expect([target?.turn_index, ...getBounds(range)]).toEqual([399, 300, 100]);
});

test("reloadRange keeps the bounds of a range larger than one request", async () => {
  const source = createSource({ total: 2000 });
  let { range } = await fetchRangeAround(source, {}, { start: 500 });
  for (let count = 0; count < 6; count++) range = await extendRange(source, range, "next");
  expect(getBounds(await reloadRange(source, range))).toEqual([490, 710]);
});

test("reloadRange appends new items to a range at the end", async () => {
  const state = { total: 100 };
  const source = createSource(state);
  const { range } = await fetchRangeAround(source, {});
  state.total = 103;
  expect(getBounds(await reloadRange(source, range))).toEqual([0, 103]);
});
