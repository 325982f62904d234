// The cards of the loaded turns. A long list renders only those near the viewport.

import { defaultRangeExtractor, useWindowVirtualizer } from "@tanstack/react-virtual";
import {
  type CSSProperties,
  useCallback,
  useDeferredValue,
  useLayoutEffect,
  useMemo,
  useRef,
  useState,
} from "react";
import type { Schemas } from "@/api/client";
import type { Conversation } from "@/features/conversations/ConversationView";
import { TurnCard } from "./TurnCard";
import type { CardRequest, Row, TurnListState } from "./useTurnList";

// Up to this count every card is in the DOM, where the browser's own search finds it.
const MAX_UNVIRTUALIZED_COUNT = 400;
const ESTIMATED_CARD_HEIGHT = 50;

/** Returns the latency that fills a bar. One outlier must not flatten all the others. */
function getBarScaleMs(rows: Row[]): number {
  const sorted = rows.map((row) => row.latency_ms).sort((a, b) => a - b);
  return Math.min(sorted.at(-1) ?? 0, 3 * sorted[Math.floor(sorted.length * 0.9)]) || 1;
}

function applyCardRequest(card: Element, { action, bottom }: CardRequest) {
  const summary = card.firstElementChild as HTMLElement;
  if (action === "focus") {
    summary.focus({ preventScroll: true });
    if (bottom !== undefined) scrollBy(0, card.getBoundingClientRect().bottom - bottom);
    summary.scrollIntoView({ block: "nearest" });
  } else if (action === "reveal") {
    if (!card.contains(document.activeElement)) summary.focus({ preventScroll: true });
    card.scrollIntoView();
  } else if (card.getBoundingClientRect().top > innerHeight / 3) {
    const behavior = matchMedia("(prefers-reduced-motion)").matches ? "instant" : "smooth";
    card.scrollIntoView({ block: "nearest", behavior });
  }
}

interface TurnCardsProps {
  turnList: TurnListState;
  conversation: Conversation;
  findings: Schemas["Finding"][];
}

export function TurnCards({ turnList, conversation, findings }: TurnCardsProps) {
  const { rows, openIds, cardRequest } = turnList;
  const ref = useRef<HTMLDivElement>(null);
  const [scrollMargin, setScrollMargin] = useState(0);
  const [focusedId, setFocusedId] = useState<string>();
  const isFirstPaint = useDeferredValue(false, true);
  const isVirtualized = isFirstPaint || rows.length > MAX_UNVIRTUALIZED_COUNT;
  const findingsByTurn = useMemo(() => Map.groupBy(findings, (each) => each.turn_id), [findings]);
  const barScaleMs = useMemo(() => getBarScaleMs(rows), [rows]);

  // These cards stay mounted outside the viewport, so that they keep their state and the focus.
  const pinnedIndexes = useMemo(
    () =>
      rows.flatMap(({ id }, index) =>
        openIds.has(id) || id === focusedId || id === cardRequest?.turnId ? index : [],
      ),
    [rows, openIds, focusedId, cardRequest],
  );
  const virtualizer = useWindowVirtualizer({
    count: rows.length,
    estimateSize: () => ESTIMATED_CARD_HEIGHT,
    getItemKey: useCallback((index: number) => rows[index].id, [rows]),
    rangeExtractor: useCallback(
      (range: Parameters<typeof defaultRangeExtractor>[0]) =>
        isVirtualized
          ? [...new Set([...defaultRangeExtractor(range), ...pinnedIndexes])].sort((a, b) => a - b)
          : Array.from({ length: range.count }, (_, index) => index),
      [isVirtualized, pinnedIndexes],
    ),
    initialRect: { width: innerWidth, height: innerHeight },
    overscan: isFirstPaint ? 4 : 12,
    scrollMargin,
  });
  // The cards are in normal flow, so the browser's scroll anchoring compensates for a resize.
  virtualizer.shouldAdjustScrollPositionOnItemSizeChange = () => false;

  // `findings` changes the height of the content above the list.
  useLayoutEffect(() => {
    setScrollMargin(Math.round((ref.current?.getBoundingClientRect().top ?? 0) + scrollY));
  }, [rows, findings]);

  useLayoutEffect(() => {
    if (!cardRequest) return;
    const card = ref.current?.querySelector(`[data-turn="${CSS.escape(cardRequest.turnId)}"]`);
    if (card) applyCardRequest(card, cardRequest);
  }, [cardRequest]);

  // A stable callback, so that scrolling renders only the cards that enter the viewport.
  const toggleRef = useRef(turnList.toggleTurn);
  useLayoutEffect(() => {
    toggleRef.current = turnList.toggleTurn;
  });
  const toggleTurn = useCallback((row: Row) => toggleRef.current(row), []);

  const items = virtualizer.getVirtualItems();
  const loadedCount = turnList.query.data?.items.length ?? 0;
  const renderSpacer = (key: string, height: number) =>
    height >= 1 && <div key={key} className="spacer" style={{ height }} />;
  const listEnd = scrollMargin + virtualizer.getTotalSize();
  return (
    <div
      ref={ref}
      className={isVirtualized ? "turn-cards virtualized" : "turn-cards"}
      style={{ "--longest": barScaleMs } as CSSProperties}
    >
      {items.flatMap(({ index, start }, position) => {
        const row = rows[index];
        return [
          renderSpacer(`before-${row.id}`, start - (items[position - 1]?.end ?? scrollMargin)),
          <TurnCard
            key={row.id}
            ref={virtualizer.measureElement}
            index={index}
            row={row}
            conversation={conversation}
            findings={findingsByTurn.get(row.id)}
            isOpen={openIds.has(row.id)}
            isOutsideRange={index >= loadedCount}
            onToggle={toggleTurn}
            onFocus={setFocusedId}
          />,
        ];
      })}
      {renderSpacer("end", listEnd - (items.at(-1)?.end ?? scrollMargin))}
    </div>
  );
}
