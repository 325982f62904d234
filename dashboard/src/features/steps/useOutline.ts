// Loads an open turn and keeps it current.

import { useQuery } from "@tanstack/react-query";
import { EventSourceParserStream } from "eventsource-parser/stream";
import { useEffect, useRef } from "react";
import { requestRaw, type Schemas } from "@/api/client";
import { parseJson } from "@/api/json";
import { queryClient } from "@/api/queries";
import { getRetryDelayMs } from "@/api/transport";
import { useWatch } from "@/api/watch";
import { useLiveSettings } from "@/features/approvals/toolRules";
import { sleep } from "@/lib/sleep";
import { createStore } from "@/lib/store";
import { applyChange } from "./outlineChanges";
import {
  buildOutlineQuery,
  getTurnPathIds,
  isUnfinished,
  type OutlineState,
  type OutlineStep,
  TURN_URL,
} from "./outlineQuery";

type Row = Schemas["Row"];

// Over HTTP/1.1 a browser has six connections to a host. Further turns follow their rows.
const MAX_STREAM_COUNT = 3;
const MIN_RECONNECT_DELAY_MS = 100;
const COMPARED_FIELDS = [
  "status",
  "feedback",
  "verdict",
  "latency_ms",
  "tokens_used",
  "cost_cents",
  "settled_cost_cents",
  "unpriced_models",
  "tool_call_count",
  "retrieval_count",
] as const;

const unfinishedTurnIds = createStore<string[]>([]);

const getFingerprint = (row: Row) => COMPARED_FIELDS.map((name) => row[name]).join("|");

/** Returns whether `turnId` is among the first `MAX_STREAM_COUNT` open turns that need a stream. */
function useStreamSlot(turnId: string, isNeeded: boolean): boolean {
  useEffect(() => {
    if (!isNeeded) return;
    unfinishedTurnIds.set([...unfinishedTurnIds.get(), turnId]);
    return () => unfinishedTurnIds.set(unfinishedTurnIds.get().filter((id) => id !== turnId));
  }, [turnId, isNeeded]);
  return unfinishedTurnIds.useValue().slice(0, MAX_STREAM_COUNT).includes(turnId) && isNeeded;
}

/** Applies one response of the stream to the cached outline. Returns true if no more follow. */
async function readStream(row: Row, signal: AbortSignal): Promise<boolean> {
  const { queryKey } = buildOutlineQuery(row);
  const { fetchId, last_event_id } = queryClient.getQueryData(queryKey) as OutlineState;
  // Not `EventSource`, which cannot send a bearer credential.
  const response = await requestRaw("get", `${TURN_URL}/stream`, {
    path: getTurnPathIds(row),
    query: { steps: "outline", poll: true },
    headers: { "Last-Event-ID": last_event_id },
    signal,
  });
  const reader = (response.body as ReadableStream)
    .pipeThrough(new TextDecoderStream())
    .pipeThrough(new EventSourceParserStream())
    .getReader();
  const pendingSteps: OutlineStep[] = [];
  for (let result = await reader.read(); !result.done; result = await reader.read()) {
    const { event, data, id } = result.value;
    // The id advances only with the change that completes these steps, so a reconnect resends them.
    if (event === "step") {
      pendingSteps.push(parseJson(data));
      continue;
    }
    const state = queryClient.getQueryData(queryKey);
    if (event === "end" || state?.fetchId !== fetchId) return true;
    const next =
      event === "change" ? applyChange(state, pendingSteps.splice(0), parseJson(data)) : state;
    if (!next) {
      await queryClient.refetchQueries({ queryKey }, { throwOnError: true });
      return true;
    }
    const lastEventId = (!pendingSteps.length && id) || next.last_event_id;
    queryClient.setQueryData(queryKey, { ...next, last_event_id: lastEventId });
  }
  await sleep(getRetryDelayMs(response) || MIN_RECONNECT_DELAY_MS, signal);
  return false;
}

/** Returns the query for the turn of `row`. An unfinished turn is streamed into it. */
export function useOutline(row: Row) {
  const query = useQuery(buildOutlineQuery(row));
  const { data, isFetching, refetch } = query;
  const turn = data?.turn;

  const hasStreamSlot = useStreamSlot(row.id, Boolean(turn && isUnfinished(turn)));
  const streamState = useWatch((signal) => readStream(row, signal), {
    enabled: hasStreamSlot,
    key: String(data?.fetchId),
  });
  const isStreaming = hasStreamSlot && streamState !== "gone";

  // A row that changes during a refetch is compared once that refetch ends.
  const comparedFingerprint = useRef("");
  useEffect(() => {
    if (!turn || isFetching || isStreaming) return;
    const fingerprint = getFingerprint(row);
    if (fingerprint === comparedFingerprint.current) return;
    comparedFingerprint.current = fingerprint;
    const isRowOutdated = isUnfinished(row) && ["succeeded", "failed"].includes(turn.status);
    if (!isRowOutdated && fingerprint !== getFingerprint(turn)) refetch();
  }, [row, turn, isFetching, isStreaming, refetch]);

  // A new price or link pattern changes steps and hits, and can leave the row as it was.
  const settings = useLiveSettings(row.agent_id);
  const appliedSettings = useRef(settings);
  useEffect(() => {
    if (appliedSettings.current && appliedSettings.current !== settings) refetch();
    appliedSettings.current = settings;
  }, [settings, refetch]);

  return query;
}
