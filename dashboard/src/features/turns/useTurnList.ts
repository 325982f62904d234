// The state of a conversation's turn cards: which are loaded, in what order, and which are open.

import { useEffect, useEffectEvent, useMemo, useRef, useState } from "react";
import { useLocation } from "react-router";
import { type Query, request, type Schemas } from "@/api/client";
import { formatError } from "@/api/errors";
import { usePageQuery } from "@/app/location";
import { showToast } from "@/components/Toasts";
import { CONVERSATION_URL } from "@/features/conversations/ConversationView";
import type { Direction } from "@/features/conversations/pageRange";
import { usePageRange } from "@/features/conversations/usePageRange";
import { sleep } from "@/lib/sleep";
import { prefetchTurn } from "./turnDetailQuery";
import { parseTurnOrder } from "./turnOrder";

export type Row = Schemas["Row"];
export type TurnListState = ReturnType<typeof useTurnList>;

/** Asks the list to focus and scroll to a card, once that card has rendered. */
export interface CardRequest {
  turnId: string;
  /** "reveal" scrolls it to the top. "fit" scrolls only if it opened low in the viewport. */
  action: "focus" | "reveal" | "fit";
  /** For "focus": the viewport offset at which the card must end. */
  bottom?: number;
}

export const showError = (error: unknown) => showToast(formatError(error), "bad");

export function useTurnList(conversationId: string) {
  const [pageQuery, updatePageQuery] = usePageQuery();
  const { key: locationKey } = useLocation();
  const currentId = pageQuery.get("turn");
  const { sort, reverse } = parseTurnOrder(pageQuery);
  const { query, moveTo, loadPage, setOrder } = usePageRange<Row>(
    {
      getKey: (row) => row.id,
      async fetchPage(query) {
        const path = { conversationId };
        const page = await request("get", `${CONVERSATION_URL}/debug-log`, { path, query });
        const { turns: items, ...rest } = page;
        return { items, ...rest };
      },
    },
    { order: { sort, reverse } },
  );
  const range = query.data;
  const [openedRows, setOpenedRows] = useState<Row[]>([]);
  const [cardRequest, setCardRequest] = useState<CardRequest>();
  const isMounted = useRef(false);
  const updateQuery = (changes: Query) => isMounted.current && updatePageQuery(changes);

  const rows = useMemo(() => {
    if (!range) return [];
    // A new turn can push an open one out of a partly loaded list. Its card stays, at the end.
    if (!range.next_cursor && !range.previous_cursor) return range.items;
    const loadedIds = new Set(range.items.map(({ id }) => id));
    return [...range.items, ...openedRows.filter(({ id }) => !loadedIds.has(id))];
  }, [range, openedRows]);
  const openIds = useMemo(() => new Set(openedRows.map(({ id }) => id)), [openedRows]);

  /** Opens the card of `row`. With `stepId`, the turn's detail does the scrolling. */
  function openRow(row: Row, action: CardRequest["action"], stepId?: string | null) {
    setOpenedRows((opened) => [...opened.filter(({ id }) => id !== row.id), row]);
    updateQuery({ turn: row.id, step: stepId, index: null });
    const loading = prefetchTurn(row);
    if (stepId) return;
    const firstRequest: CardRequest = {
      turnId: row.id,
      action: action === "fit" ? "focus" : action,
    };
    setCardRequest(firstRequest);
    // The card has its final height once its detail has rendered, one task after it loads.
    loading
      .then(() => sleep(0))
      .then(() =>
        setCardRequest((latest) => (latest === firstRequest ? { turnId: row.id, action } : latest)),
      );
  }

  async function openAt(start: Query, isTarget: (row: Row) => boolean, stepId?: string | null) {
    const { target, newItems } = await moveTo(start, isTarget);
    if (newItems) {
      const keptIds = new Set(newItems.map(({ id }) => id));
      setOpenedRows((opened) => opened.filter(({ id }) => keptIds.has(id)));
    }
    if (target) openRow(target, "reveal", stepId);
    return target?.turn_index;
  }

  /** Opens and scrolls to the turn `turnId`. If it is not loaded, the list moves there. */
  function openTurn(turnId: string, stepId?: string | null) {
    return openAt({ start_id: turnId }, ({ id }) => id === turnId, stepId).catch(showError);
  }

  /** Opens the turn at `turnIndex`, or the nearest one. Returns the index that it opened. */
  function openIndex(turnIndex: number, stepId?: string | null) {
    return openAt({ start: turnIndex }, (row) => row.turn_index === turnIndex, stepId);
  }

  function closeTurn(turnId: string) {
    setOpenedRows((opened) => opened.filter(({ id }) => id !== turnId));
    setCardRequest({ turnId, action: "focus" });
    if (turnId === currentId) updateQuery({ turn: null, step: null });
  }

  function closeAllTurns() {
    setOpenedRows([]);
    setCardRequest(undefined);
    updateQuery({ turn: null, step: null });
  }

  async function loadMore(direction: Direction) {
    const row = await loadPage(direction);
    if (!row) return;
    // Measured before the new cards render, so that the card that was first does not move.
    const listTop = document.querySelector(".turn-cards")?.getBoundingClientRect().top;
    const bottom = direction === "previous" ? listTop : undefined;
    setCardRequest({ turnId: row.id, action: "focus", bottom });
  }

  async function changeOrder(order: Query) {
    await setOrder(order);
    closeAllTurns();
    updateQuery(order);
  }

  const prefetchLinkedTurn = useEffectEvent(() => {
    if (currentId && !pageQuery.has("index")) {
      prefetchTurn({ id: currentId, conversation_id: conversationId });
    }
  });
  useEffect(() => {
    isMounted.current = true;
    prefetchLinkedTurn();
    return () => {
      isMounted.current = false;
    };
  }, []);

  const applyLocation = useEffectEvent(() => {
    if (range?.order.sort !== sort || range.order.reverse !== reverse) {
      setOrder({ sort, reverse }).catch(showError);
    }
    // The transcript knows a turn only by its index.
    const indexText = pageQuery.get("index");
    const stepId = pageQuery.get("step");
    if (indexText) openIndex(Number(indexText), stepId).catch(showError);
    else if (currentId && !openIds.has(currentId)) openTurn(currentId, stepId);
  });
  const appliedKey = range && locationKey;
  useEffect(() => {
    if (appliedKey) applyLocation();
  }, [appliedKey]);

  // The server can remove a turn, such as that of a failed what-if run.
  const currentRow = currentId ? rows.find(({ id }) => id === currentId) : undefined;
  const removedId = currentId && openIds.has(currentId) && !currentRow ? currentId : null;
  const closeRemovedTurn = useEffectEvent(closeTurn);
  useEffect(() => {
    if (removedId) closeRemovedTurn(removedId);
  }, [removedId]);

  return {
    query,
    /** The loaded rows, followed by the open ones that are no longer among them. */
    rows,
    openIds,
    /** The turn that was opened last, while it stays open. */
    currentRow,
    cardRequest,
    focusTurn: (turnId: string) => setCardRequest({ turnId, action: "focus" }),
    toggleTurn: (row: Row) => (openIds.has(row.id) ? closeTurn(row.id) : openRow(row, "fit")),
    openTurn,
    openIndex,
    closeTurn,
    closeAllTurns,
    loadMore,
    changeOrder,
  };
}
