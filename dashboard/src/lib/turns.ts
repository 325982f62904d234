// Accessors for the fields of turns and hits that several features display.

import type { Schemas } from "@/api/client";

export const PREP_HINT =
  "Prep: the time from the turn's start to its first model or tool call, such as retrieval and building the prompt.";
export const GRAPH_HINT =
  "Graph: the time from the first model or tool call to the turn's end, while the agent runs its models and tools.";

type Hit = Partial<
  Pick<Schemas["Retrieval"], "chunkIndex" | "chunkId" | "documentId" | "documentName">
>;

/** Returns the cost that the usage callback reported, or else the estimate. */
export function getCostCents(row: Pick<Schemas["Row"], "settled_cost_cents" | "cost_cents">) {
  return row.settled_cost_cents ?? row.cost_cents;
}

/** Returns the chunk's index in its document, or else the id that its store assigned. */
export const getChunkKey = (hit: Hit) => hit.chunkIndex ?? hit.chunkId;

/** Prefers the id, because a name can change and two documents can share one. */
export const getDocumentKey = (hit: Hit) => hit.documentId ?? hit.documentName;

export const getDocumentName = (hit: Hit) =>
  hit.documentName ?? hit.documentId ?? "Unnamed document";
