// A run's steps on one timeline, each under its parent. Only the rows in view are rendered.

import { defaultRangeExtractor, type Range, useVirtualizer } from "@tanstack/react-virtual";
import {
  type CSSProperties,
  useCallback,
  useEffectEvent,
  useLayoutEffect,
  useMemo,
  useRef,
} from "react";
import { RepeatCells, StepCells } from "./StepRow";
import type { Selection } from "./selection";
import { hasFailed, isStepNode, type StepNode } from "./stepOrder";
import type { StepItems } from "./useStepItems";

// Fixed heights, so that no row has to be measured.
const ROW_HEIGHT = 26;
const EXCERPT_ROW_HEIGHT = 48;
const LIST_PADDING = 4;
const OVERSCAN_ROW_COUNT = 20;
const MAX_INDENT_DEPTH = 10;

/** Returns a function from a time to its position between 0 and 1 on the timeline of `nodes`. */
function createTimeScale(nodes: StepNode[]) {
  let [minMs, maxMs] = [Number.POSITIVE_INFINITY, 0];
  for (const { startMs, endMs } of nodes) {
    minMs = Math.min(minMs, startMs);
    maxMs = Math.max(maxMs, endMs ?? startMs);
  }
  return (timeMs: number | null) => (timeMs == null ? 1 : (timeMs - minMs) / (maxMs - minMs || 1));
}

interface StepListProps {
  list: StepItems;
  selection: Selection;
  onSelect: (stepId: string) => void;
}

export function StepList({ list, selection, onSelect }: StepListProps) {
  const { nodes, items, excerpts, filter, searchText } = list;
  const ref = useRef<HTMLDivElement>(null);
  const scaleTime = useMemo(() => createTimeScale(nodes), [nodes]);
  const selectedIndex = useMemo(
    () => items.findIndex((item) => isStepNode(item) && item.step.id === selection.stepId),
    [items, selection.stepId],
  );
  const getExcerpt = (index: number) =>
    isStepNode(items[index]) ? excerpts?.get(items[index].step.id) : undefined;

  const virtualizer = useVirtualizer({
    count: items.length,
    getScrollElement: () => ref.current,
    estimateSize: (index) => (getExcerpt(index) ? EXCERPT_ROW_HEIGHT : ROW_HEIGHT),
    // The virtualizer recomputes row heights when this changes, as `items` does with `excerpts`.
    getItemKey: useCallback(
      (index: number) => {
        const item = items[index];
        return isStepNode(item) ? item.step.id : `repeat ${item.id}`;
      },
      [items],
    ),
    // The selected row stays mounted while out of view, so that it keeps the focus.
    rangeExtractor: useCallback(
      (range: Range) =>
        [...new Set([...defaultRangeExtractor(range), selectedIndex])]
          .filter((index) => index >= 0)
          .sort((a, b) => a - b),
      [selectedIndex],
    ),
    overscan: OVERSCAN_ROW_COUNT,
    initialRect: { width: 0, height: innerHeight },
    paddingStart: LIST_PADDING,
    paddingEnd: LIST_PADDING,
    scrollPaddingStart: 2 * ROW_HEIGHT,
    scrollPaddingEnd: 2 * ROW_HEIGHT,
  });

  const scrollToSelection = useEffectEvent((align: "auto" | "center") => {
    if (selectedIndex < 0) return virtualizer.scrollToOffset(0);
    virtualizer.scrollToIndex(selectedIndex, { align });
  });
  useLayoutEffect(() => scrollToSelection("auto"), [filter, searchText]);
  useLayoutEffect(() => {
    if (!selection.stepId || !selection.scroll) return;
    scrollToSelection(selection.scroll === "list" ? "auto" : "center");
    if (selection.keepsFocus) return;
    const row = ref.current?.querySelector<HTMLElement>(".step-row[aria-expanded=true]");
    row?.focus({ preventScroll: true });
  }, [selection]);

  // A list that is scrolled to its end stays there as steps arrive.
  const isAtEnd = useRef(false);
  const followNewSteps = useEffectEvent(() => {
    if (isAtEnd.current && !selection.stepId) virtualizer.scrollToEnd();
  });
  useLayoutEffect(() => followNewSteps(), [nodes.length]);

  return (
    <div
      className="steps"
      ref={ref}
      onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
        isAtEnd.current = scrollTop > 0 && scrollHeight - scrollTop - clientHeight < LIST_PADDING;
      }}
    >
      {!items.length && (
        <p className="absent">{nodes.length ? "No step matches." : "No step has arrived yet."}</p>
      )}
      <div style={{ height: items.length && virtualizer.getTotalSize() }}>
        {virtualizer.getVirtualItems().map(({ key, index, start, size }) => {
          const item = items[index];
          const { step, depth, startMs, endMs } = isStepNode(item) ? item : item.nodes[0];
          const style = {
            top: start,
            height: size,
            "--depth": Math.min(depth, MAX_INDENT_DEPTH),
            "--from": scaleTime(startMs),
            "--to": scaleTime(endMs),
          } as CSSProperties;
          return isStepNode(item) ? (
            <button
              key={key}
              type="button"
              className="step-row"
              style={style}
              data-kind={step.kind}
              data-status={hasFailed(step) ? "error" : step.status}
              aria-expanded={index === selectedIndex}
              onClick={() => onSelect(step.id)}
            >
              <StepCells
                step={step}
                title={list.getTitle(step)}
                excerpt={getExcerpt(index)}
                searchText={searchText}
              />
            </button>
          ) : (
            <button
              key={key}
              type="button"
              className="repeat-row"
              style={style}
              aria-expanded={list.expandedIds.has(item.id)}
              onClick={() => list.toggleGroup(item.id)}
            >
              <RepeatCells group={item} />
            </button>
          );
        })}
      </div>
    </div>
  );
}
