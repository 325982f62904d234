// Paths of pages, for `<Link to>` and `navigate`. The router adds the base path.

import type { Query } from "@/api/client";
import { rootUrl } from "./config";

export function buildPath(path: string, query: Query = {}): string {
  const entries = Object.entries(query)
    .filter(([, value]) => value != null && value !== "")
    .flatMap(([name, value]) => [value].flat().map((item) => [name, String(item)]));
  return entries.length ? `${path}?${new URLSearchParams(entries)}` : path;
}

const encode = encodeURIComponent;

/** `subpath` is "" for the conversations, or that of another tab, such as "/overview". */
export function buildAgentPath(agentId: string, subpath = "", query?: Query): string {
  return buildPath(`/agents/${encode(agentId)}${subpath}`, query);
}

export function buildTranscriptPath(agentId: string, conversationId: string): string {
  return buildAgentPath(agentId, `/conversations/${encode(conversationId)}`);
}

export function buildDebugPath(agentId: string, conversationId: string, query?: Query): string {
  return buildPath(`${buildTranscriptPath(agentId, conversationId)}/debug`, query);
}

export function buildTurnPath(
  turn: { agent_id: string; conversation_id: string; id: string },
  stepId?: string | null,
): string {
  return buildDebugPath(turn.agent_id, turn.conversation_id, { turn: turn.id, step: stepId });
}

export function buildProblemPath(agentId: string, problemId: string, query?: Query): string {
  return buildAgentPath(agentId, `/overview/problems/${encode(problemId)}`, query);
}

export function buildReplayPath(agentId: string, replayId: string, query?: Query): string {
  return buildAgentPath(agentId, `/replay/${encode(replayId)}`, query);
}

export function buildEvaluatorPath(agentId: string, name: string, query?: Query): string {
  return buildAgentPath(agentId, `/evals/${encode(name)}`, query);
}

/** Returns the URL of the page at `path`, for sharing. */
export function buildAbsoluteUrl(path: string): string {
  return new URL(`.${path}`, rootUrl).href;
}
