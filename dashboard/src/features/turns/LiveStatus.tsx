import { useEffect, useRef } from "react";
import { readJson, requestRaw, type Schemas } from "@/api/client";
import { refetchQueries } from "@/api/queries";
import { getRetryDelayMs, isConnected } from "@/api/transport";
import { useWatch, type WatchState } from "@/api/watch";
import { CONVERSATION_URL, type Conversation } from "@/features/conversations/ConversationView";
import { sleep } from "@/lib/sleep";

const LONG_POLL_SECONDS = 20;
const MIN_REFRESH_INTERVAL_MS = 200;
const RECENT_ACTIVITY_MS = 60_000;
const STATE_LABELS: Record<WatchState, string> = {
  live: "Live",
  paused: "Paused while idle",
  offline: "Reconnecting…",
  gone: "Deleted or expired",
};

interface LiveStatusProps {
  conversation: Conversation;
  /** Refetches the page's data. If it rejects, the change is retried. */
  onChange: () => Promise<unknown>;
}

/** Follows the revision of `conversation`, and shows the state of that long poll. */
export function LiveStatus({ conversation, onChange }: LiveStatusProps) {
  // The rows were requested in parallel with the conversation, and may be one revision behind it.
  const isRecent = Date.now() - Date.parse(conversation.last_active_at) < RECENT_ACTIVITY_MS;
  const knownRevision = useRef(isRecent ? null : conversation.revision);
  const watchState = useWatch(async (signal) => {
    const response = await requestRaw("get", `${CONVERSATION_URL}/revision`, {
      path: { conversationId: conversation.id },
      query: { known: knownRevision.current, wait: LONG_POLL_SECONDS, poll: true },
      signal,
    });
    const { revision } = await readJson<Schemas["Revision"]>(response);
    if (revision === knownRevision.current) return sleep(getRetryDelayMs(response), signal);
    const startTime = performance.now();
    await onChange();
    knownRevision.current = revision;
    // Limits a busy, long conversation to a quarter of the server's and the page's time.
    const idleMs = 3 * (performance.now() - startTime);
    await sleep(Math.max(MIN_REFRESH_INTERVAL_MS, getRetryDelayMs(response), idleMs), signal);
  });
  useEffect(() => {
    if (watchState === "gone") refetchQueries();
  }, [watchState]);
  const state = !isConnected.useValue() && watchState === "live" ? "offline" : watchState;
  return (
    <span className="live" data-state={state}>
      {STATE_LABELS[state]}
    </span>
  );
}
