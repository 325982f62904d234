// The types, labels and queries that the evaluator pages share.

import { type Query, request, type Schemas } from "@/api/client";
import { buildQuery, queryClient } from "@/api/queries";
import { buildAgentPath } from "@/app/links";

export type Evaluator = Schemas["EvaluatorView"];
export type EvaluatorType = Evaluator["type"];

export const LIST_URL = "/agents/{agentId}/evaluators";
export const EVALUATOR_URL = `${LIST_URL}/{name}` as const;

/** A lower score predicts a failure. */
export const PASS_THRESHOLD = 0.5;

const BUSY_POLL_INTERVAL_MS = 1500;
const IDLE_POLL_INTERVAL_MS = 30_000;

export const EVALUATOR_TYPES = {
  learned: {
    label: "Learned",
    description:
      "Mark some conversations right or wrong. A small local model learns from them and scores all the rest, at no model cost.",
  },
  rule: {
    label: "Rule",
    description:
      "Check every turn for phrases, patterns, tool calls, documents, length, cost or latency.",
  },
  llm: {
    label: "LLM",
    description:
      "Ask a model a question about a sample of the traffic, within a daily budget. Each score has a reason.",
  },
} satisfies Record<EvaluatorType, object>;

export function isEvaluatorType(value: string | null): value is EvaluatorType {
  return Object.hasOwn(EVALUATOR_TYPES, value ?? "");
}

export function getPollIntervalMs(evaluators: Evaluator[] = []): number {
  // An LLM evaluator with an error, such as a spent budget, can stay pending for hours.
  const isBusy = evaluators.some(
    ({ type, pending, error }) => pending && !(type === "llm" && error),
  );
  return isBusy ? BUSY_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS;
}

export function refetchEvaluators(): Promise<void> {
  return queryClient.invalidateQueries({
    predicate: ({ queryKey: [url] }) => String(url).startsWith(LIST_URL),
  });
}

/** Caches `evaluator`, which a write returned, so that its page shows no earlier state. */
export async function cacheEvaluator(agentId: string, evaluator: Evaluator) {
  const { queryKey } = buildQuery(EVALUATOR_URL, { path: { agentId, name: evaluator.name } });
  await queryClient.cancelQueries({ queryKey });
  queryClient.setQueryData(queryKey, { evaluator });
}

/** Starts scoring the newest `limit` stored turns, or all of them. */
export async function startRun(agentId: string, name: string, limit?: number) {
  const options = { path: { agentId, name }, body: { limit } };
  const { evaluator } = await request("post", `${EVALUATOR_URL}/runs`, options);
  await cacheEvaluator(agentId, evaluator);
}

/** Returns the search for the turns that have the score `name`, lowest first. */
export function buildLowestScoresQuery(name: string): Query {
  return { [`min_score.${name}`]: 0, sort: `score.${name}`, order: "asc" };
}

export function buildLowScoresPath(agentId: string, name: string, filters?: Query): string {
  const query = { ...buildLowestScoresQuery(name), period: "30d", ...filters };
  return buildAgentPath(agentId, "/search", query);
}

export const formatPercent = (share: number) => `${Math.round(100 * share)}%`;
