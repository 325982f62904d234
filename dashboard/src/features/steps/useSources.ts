import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { request } from "@/api/client";
import { getTurnPathIds, type Outline, TURN_URL } from "./outlineQuery";

export type SourcesQuery = ReturnType<typeof useSources>;

/** Loads the sources of the answer and the tool arguments. Offsets refer to the returned `answer`. */
export function useSources(turn: Outline) {
  const parameters = { path: getTurnPathIds(turn) };
  const answer = turn.assistant_response;
  return useQuery({
    queryKey: [`${TURN_URL}/sources`, parameters, turn.status, turn.steps.length, answer],
    queryFn: async ({ signal }) => ({
      ...(await request("get", `${TURN_URL}/sources`, { ...parameters, signal })),
      answer,
    }),
    // Each step of a running turn would need another request, so this waits for a pause or the end.
    enabled: turn.status !== "running",
    placeholderData: keepPreviousData,
    staleTime: "static",
    gcTime: 0,
  });
}
