import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useEffect, useEffectEvent, useState } from "react";
import { request, type Schemas } from "@/api/client";
import { hasStatus } from "@/api/errors";
import { refetchQueries } from "@/api/queries";
import { getUnguardedTools, type UnguardedTool } from "../approvals/UnguardedTools";

export type Question = Pick<Schemas["Question"], "text" | "history">;

export interface WhatIfRunOptions {
  /** The fork. The page must keep it current, because its `revision` signals a new turn. */
  conversation: Schemas["ConversationView"];
  /** Opens the card of a turn, which the list may not have loaded yet, and scrolls to it. */
  onOpenTurn: (turnId: string) => void;
  /** Closes every card, so that an earlier answer is not mistaken for the new one. */
  onCloseTurns: () => void;
}

/** A question whose request is in flight, or has failed with `error`. */
interface Attempt {
  /** The index of the fork's latest turn when the question was sent. */
  previousIndex: number;
  error?: unknown;
}

interface ConsentRequest {
  tools: UnguardedTool[];
  resolve: (isGranted: boolean) => void;
}

function useLatestRow({ id: conversationId, revision }: Schemas["ConversationView"]) {
  return useQuery({
    queryKey: ["latest-row", conversationId, revision],
    queryFn: ({ signal }) =>
      request("get", "/agents/conversations/{conversationId}/debug-log", {
        path: { conversationId },
        query: { reverse: true, limit: 1 },
        signal,
      }),
    placeholderData: keepPreviousData,
    gcTime: 0,
  }).data?.turns[0];
}

/** Sends a fork's questions to the agent, and opens the turn of each. */
export function useWhatIfRun({ conversation, onOpenTurn, onCloseTurns }: WhatIfRunOptions) {
  const [attempt, setAttempt] = useState<Attempt | null>(null);
  const [consentRequest, setConsentRequest] = useState<ConsentRequest | null>(null);
  const [acceptedTurnId, setAcceptedTurnId] = useState<string | null>(null);
  const latestRow = useLatestRow(conversation);

  // A webhook may respond only when its run ends, or time out first, so the stored turn decides.
  const newRow = attempt && latestRow && latestRow.turn_index > attempt.previousIndex && latestRow;
  const hasEnded = newRow && !["running", "awaiting_approval"].includes(newRow.status);
  const turnIdToOpen = newRow && (hasEnded || !attempt.error) ? newRow.id : null;
  const hasFailed = Boolean(attempt?.error);
  const openTurn = useEffectEvent(onOpenTurn);
  useEffect(() => {
    if (!turnIdToOpen) return;
    openTurn(turnIdToOpen);
    if (hasFailed) setAttempt(null);
  }, [turnIdToOpen, hasFailed]);
  // An effect, so that a response that arrives after the user has left opens nothing.
  useEffect(() => {
    if (acceptedTurnId) openTurn(acceptedTurnId);
  }, [acceptedTurnId]);

  /** Returns null if the user refuses consent. */
  async function postWithConsent(question: Question) {
    const postQuestion = (isAllowed: boolean) =>
      request("post", "/agents/conversations/{conversationId}/messages", {
        path: { conversationId: conversation.id },
        body: { ...question, allow_unguarded_tools: isAllowed },
      });
    try {
      return await postQuestion(false);
    } catch (error) {
      const tools = getUnguardedTools(error);
      if (!tools) throw error;
      const isGranted = await new Promise<boolean>((resolve) =>
        setConsentRequest({ tools, resolve }),
      );
      setConsentRequest(null);
      return isGranted ? postQuestion(true) : null;
    }
  }

  /** Throws only a validation error, which belongs to the form. */
  async function startRun(question: Question) {
    const previousIndex = latestRow?.turn_index ?? -1;
    setAttempt({ previousIndex });
    onCloseTurns();
    try {
      const response = await postWithConsent(question);
      if (response) {
        await refetchQueries();
        setAcceptedTurnId(response.turn_id);
      }
      setAttempt(null);
    } catch (error) {
      if (hasStatus(error, 422)) {
        setAttempt(null);
        throw error;
      }
      // The server removes the turn of a failed webhook, which shifts the page.
      await refetchQueries();
      setAttempt({ previousIndex, error });
    }
  }

  return { startRun, attempt, consentRequest };
}
