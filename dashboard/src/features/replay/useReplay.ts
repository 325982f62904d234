import { useQuery } from "@tanstack/react-query";
import { request } from "@/api/client";
import { POLL_INTERVAL_MS } from "@/api/queries";
import { hasEnded, type Replay } from "./replays";

const RUNNING_POLL_INTERVAL_MS = 1000;
/** An ended replay is refetched whole, so a large one is polled less often. */
const POLL_INTERVAL_PER_CASE_MS = 30;
const UNFINISHED_STATUSES = ["pending", "running", "awaiting_approval"];

/** While `previous` is running, fetches only the cases from its first unfinished one. */
async function fetchReplay(id: string, previous: Replay | undefined, signal: AbortSignal) {
  const fetchFrom = async (start: number) =>
    (await request("get", "/replays/{id}", { path: { id }, query: { start }, signal })).replay;
  const start =
    previous?.cases.findIndex(({ status }) => UNFINISHED_STATUSES.includes(status)) ?? 0;
  if (!previous || start <= 0) return fetchFrom(0);
  const latest = await fetchFrom(start);
  const cases = [...previous.cases.slice(0, start), ...latest.cases];
  const passedCount = cases.filter(({ status }) => status === "passed").length;
  // The summary covers only the listed cases, and a late step can fail a case before `start`.
  if (hasEnded(latest) || passedCount !== latest.counts.passed) return fetchFrom(0);
  return { ...latest, cases };
}

/** Polls the replay, also after it ends, because steps that arrive late change its results. */
export function useReplay(id: string) {
  return useQuery<Replay>({
    queryKey: ["replay", id],
    queryFn: ({ client, queryKey, signal }) =>
      fetchReplay(id, client.getQueryData(queryKey), signal),
    refetchInterval: ({ state: { data } }) =>
      data && !hasEnded(data)
        ? RUNNING_POLL_INTERVAL_MS
        : Math.max(POLL_INTERVAL_MS, POLL_INTERVAL_PER_CASE_MS * (data?.total ?? 0)),
  });
}
