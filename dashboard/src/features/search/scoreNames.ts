// The names of an agent's scores. Names and labels are users' text.

import type { Schemas } from "@/api/client";
import { useApi } from "@/api/queries";

export type ScoreName = Schemas["ScoreName"];

const NAMES_STALE_TIME_MS = 60_000;
const NO_NAMES: ScoreName[] = [];

/** Returns true if the score `name` has a filter and a pill of its own. */
export const isRating = (name: string) => name === "verdict" || name === "user_feedback";

/** Returns the scores of every retained turn, most frequent first. It is empty until they load. */
export function useScoreNames(agentId: string, enabled = true): ScoreName[] {
  const { data } = useApi(
    "/agents/{agentId}/scores",
    { path: { agentId } },
    { enabled, staleTime: NAMES_STALE_TIME_MS, refetchInterval: NAMES_STALE_TIME_MS },
  );
  return data?.scores ?? NO_NAMES;
}
