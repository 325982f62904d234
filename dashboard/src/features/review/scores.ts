// Writing an operator's scores, and the drafts of those that are not saved yet.

import { request, type Schemas } from "@/api/client";
import { session } from "@/app/session";
import { createStore } from "@/lib/store";

export type ReviewedTurn = Pick<
  Schemas["Turn"],
  "id" | "conversation_id" | "verdict" | "scores" | "assistant_response"
>;
export type DraftKind = "note" | "correction";

/** Unsaved text by `getDraftKey`. It outlives the panel, so closing a turn does not discard it. */
const drafts = createStore<Record<string, string | undefined>>({});
session.subscribe(() => drafts.set({}));

const getDraftKey = (turn: ReviewedTurn, kind: DraftKind) =>
  `${kind}/${turn.id}/${turn.conversation_id}`;

export const getDraft = (turn: ReviewedTurn, kind: DraftKind) =>
  drafts.get()[getDraftKey(turn, kind)];

export const useDraft = (turn: ReviewedTurn, kind: DraftKind) =>
  drafts.useValue()[getDraftKey(turn, kind)];

export function setDraft(turn: ReviewedTurn, kind: DraftKind, text: string | undefined) {
  drafts.set({ ...drafts.get(), [getDraftKey(turn, kind)]: text });
}

function saveScore(turn: ReviewedTurn, body: Schemas["GivenScore"]) {
  return request("post", "/agents/conversations/{conversationId}/debug-log/{turnId}/scores", {
    path: { conversationId: turn.conversation_id, turnId: turn.id },
    body,
  });
}

/** A null `verdict` clears the current one. */
export function saveVerdict(turn: ReviewedTurn, verdict: ReviewedTurn["verdict"]) {
  const value = verdict && Number(verdict === "right");
  return saveScore(turn, { name: "verdict", value, label: verdict ?? "none" });
}

const pendingSaves = new Map<string, Promise<unknown>>();

/** Saves `text` once, and discards its draft. A correction also marks the turn wrong. */
export async function saveDraft(turn: ReviewedTurn, kind: DraftKind, text: string) {
  const key = getDraftKey(turn, kind);
  const score =
    kind === "note"
      ? { name: "note", comment: text }
      : { name: "verdict", value: 0, label: "wrong", expected: text };
  // The review queue also saves a note, possibly while its form is being submitted.
  const save = pendingSaves.get(key) ?? saveScore(turn, score);
  pendingSaves.set(key, save);
  await save.finally(() => pendingSaves.delete(key));
  setDraft(turn, kind, undefined);
}
