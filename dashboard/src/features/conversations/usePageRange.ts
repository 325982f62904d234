import { useQuery } from "@tanstack/react-query";
import pLimit from "p-limit";
import { useId, useState } from "react";
import type { Query } from "@/api/client";
import { queryClient } from "@/api/queries";
import {
  type Direction,
  extendRange,
  fetchRangeAround,
  type PageRange,
  type PageSource,
  reloadRange,
} from "./pageRange";

/** Holds one range of `source` in a query, whose refetch reloads the whole range. */
export function usePageRange<T extends { turn_index: number }>(
  source: PageSource<T>,
  initial: { order?: Query; start?: Query },
) {
  const queryKey = ["page-range", useId()];
  // One update at a time, so that a late response cannot overwrite a newer one.
  const [runExclusive] = useState(() => pLimit(1));
  const getRange = () => queryClient.getQueryData<PageRange<T>>(queryKey);
  function setRange(range: PageRange<T>) {
    queryClient.setQueryData(queryKey, range);
    return range;
  }

  const query = useQuery({
    queryKey,
    queryFn: () =>
      runExclusive(async () => {
        const range = getRange();
        if (range) return setRange(await reloadRange(source, range));
        const first = await fetchRangeAround(source, initial.order ?? {}, initial.start);
        return setRange(first.range);
      }),
    gcTime: 0,
    refetchOnWindowFocus: false,
  });

  /** Returns the item at `start`, or the nearest one, and moves the range there if necessary. */
  function moveTo(start: Query, isTarget: (item: T) => boolean) {
    return runExclusive(async () => {
      const current = getRange();
      const loaded = current?.items.find(isTarget);
      if (!current || loaded) return { target: loaded };
      const { range, target } = await fetchRangeAround(source, current.order, start);
      const targetKey = target && source.getKey(target);
      if (!target || current.items.some((item) => source.getKey(item) === targetKey)) {
        return { target };
      }
      setRange(range);
      return { target, newItems: range.items };
    });
  }

  /** Loads one more page in `direction`. Returns its item that adjoins those already loaded. */
  function loadPage(direction: Direction) {
    const getEdgeKey = () => {
      const item = getRange()?.items.at(direction === "next" ? -1 : 0);
      return item && source.getKey(item);
    };
    const edgeKey = getEdgeKey();
    return runExclusive(async () => {
      const current = getRange();
      // A key that is held down must not queue a page for each repeat.
      if (!current || getEdgeKey() !== edgeKey) return undefined;
      const range = await extendRange(source, current, direction);
      setRange(range);
      const loadedCount = current.items.length;
      return range.items.at(direction === "next" ? loadedCount : -loadedCount - 1);
    });
  }

  /** Loads the first page in `order`. After a failure, the previous order stays. */
  function setOrder(order: Query) {
    return runExclusive(async () => void setRange((await fetchRangeAround(source, order)).range));
  }

  return { query, moveTo, loadPage, setOrder };
}
