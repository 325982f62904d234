// A contiguous range of a paginated list, which can start in the middle and grow at both ends.

import type { Query } from "@/api/client";

export const PAGE_SIZE = 100;
const MAX_PAGE_SIZE = 500;
const MIN_PRECEDING_COUNT = 10;

export type Direction = "previous" | "next";

export interface RangePage<T> {
  items: T[];
  previous_cursor: string | null;
  next_cursor: string | null;
  total?: number;
}

export interface PageRange<T> extends RangePage<T> {
  /** The query parameters that order the list. */
  order: Query;
}

export interface PageSource<T> {
  fetchPage: (query: Query) => Promise<RangePage<T>>;
  getKey: (item: T) => string;
}

/** Loads the page at `start`, and the items just before it. `target` is the item at `start`. */
export async function fetchRangeAround<T>(source: PageSource<T>, order: Query, start: Query = {}) {
  const page = await source.fetchPage({ ...order, ...start, limit: PAGE_SIZE });
  let range: PageRange<T> = { ...page, order };
  if (page.previous_cursor) {
    const limit = Math.max(MIN_PRECEDING_COUNT, PAGE_SIZE - page.items.length);
    range = await extendRange(source, range, "previous", limit);
  }
  return { range, target: page.items.at(0) ?? range.items.at(-1) };
}

export async function extendRange<T>(
  { fetchPage, getKey }: PageSource<T>,
  range: PageRange<T>,
  direction: Direction,
  limit = PAGE_SIZE,
): Promise<PageRange<T>> {
  const cursorName = `${direction}_cursor` as const;
  if (!range[cursorName]) return range;
  const page = await fetchPage({ ...range.order, cursor: range[cursorName], limit });
  // An item whose sort value changed between two requests can be on both pages.
  const loadedKeys = new Set(range.items.map(getKey));
  const added = page.items.filter((item) => !loadedKeys.has(getKey(item)));
  const items = direction === "next" ? [...range.items, ...added] : [...added, ...range.items];
  return { ...range, items, total: page.total, [cursorName]: page[cursorName] };
}

/** Refetches the items of `range`, and any that were appended if it reached the list's end. */
export async function reloadRange<T extends { turn_index: number }>(
  source: PageSource<T>,
  { items, order, previous_cursor, next_cursor }: PageRange<T>,
): Promise<PageRange<T>> {
  const itemCount = items.length + (next_cursor ? 0 : PAGE_SIZE);
  const getLimit = (loadedCount: number) => Math.min(itemCount - loadedCount, MAX_PAGE_SIZE);
  const start = previous_cursor && items[0]?.turn_index;
  let range = { ...(await source.fetchPage({ ...order, start, limit: getLimit(0) })), order };
  while (range.next_cursor && range.items.length < itemCount) {
    range = await extendRange(source, range, "next", getLimit(range.items.length));
  }
  return range;
}
