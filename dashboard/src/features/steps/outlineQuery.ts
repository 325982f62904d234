import { queryOptions } from "@tanstack/react-query";
import { request, type Schemas } from "@/api/client";

export const TURN_URL = "/agents/conversations/{conversationId}/debug-log/{turnId}";

// Long enough to use a prefetch. `useOutline` refetches an open turn when it changes.
const CACHE_TIME_MS = 3000;

export type Outline = Schemas["Outline"];
export type OutlineStep = Schemas["OutlineStep"];
/** `fetchId` identifies the response to which the stream's changes have been applied. */
export type OutlineState = Schemas["OutlineAnswer"] & { fetchId: number };

interface TurnIds {
  id: string;
  conversation_id: string;
}

let fetchCount = 0;

export function getTurnPathIds(turn: TurnIds) {
  return { conversationId: turn.conversation_id, turnId: turn.id };
}

export function isUnfinished({ status }: { status: string }): boolean {
  return status === "running" || status === "awaiting_approval";
}

/** Returns the query for `turn` without its payloads. A page may prefetch a linked turn with it. */
export function buildOutlineQuery(turn: TurnIds) {
  const parameters = { path: getTurnPathIds(turn), query: { steps: "outline", markdown: true } };
  return queryOptions({
    queryKey: [TURN_URL, parameters],
    queryFn: async ({ signal }) => {
      const body = await request("get", TURN_URL, { ...parameters, signal });
      return { ...body, fetchId: ++fetchCount } as OutlineState;
    },
    staleTime: CACHE_TIME_MS,
    gcTime: CACHE_TIME_MS,
    refetchOnWindowFocus: false,
  });
}
