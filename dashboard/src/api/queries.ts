import {
  focusManager,
  QueryClient,
  queryOptions,
  type UseQueryOptions,
  useInfiniteQuery,
  useQuery,
} from "@tanstack/react-query";
import { isPresent } from "@/app/presence";
import { session } from "@/app/session";
import { type ApiPath, type RequestOptions, type ResponseBody, request } from "./client";
import { hasStatus } from "./errors";
import { getNextBackoffMs, isConnected } from "./transport";

/** The `refetchInterval` of state that a colleague or an agent can change. */
export const POLL_INTERVAL_MS = 5000;

export const queryClient = new QueryClient({
  // The transport retries throttled requests, and reports a lost connection itself.
  defaultOptions: { queries: { retry: false, networkMode: "always" } },
});

focusManager.setEventListener((setFocused) =>
  isPresent.subscribe(() => setFocused(isPresent.get())),
);
session.subscribe(() => queryClient.clear());

let reconnectBackoffMs = 0;
let isRefetchScheduled = false;

// If one URL is unreachable while others respond, each refetch causes another reconnection.
async function refetchAfterReconnect() {
  isRefetchScheduled = false;
  reconnectBackoffMs = getNextBackoffMs(reconnectBackoffMs);
  await refetchQueries();
  const queries = queryClient.getQueryCache().findAll({ type: "active" });
  if (queries.every(({ state }) => state.fetchStatus === "idle" && !hasStatus(state.error, 0))) {
    reconnectBackoffMs = 0;
  }
}

isConnected.subscribe(() => {
  if (!isConnected.get() || isRefetchScheduled) return;
  isRefetchScheduled = true;
  setTimeout(refetchAfterReconnect, reconnectBackoffMs);
});

/** Refetches every query on the page, except those whose `staleTime` is "static". */
export function refetchQueries(): Promise<void> {
  return queryClient.invalidateQueries();
}

type Parameters<P extends ApiPath<"get">> = Pick<RequestOptions<"get", P>, "path" | "query">;
type Options<T> = Omit<UseQueryOptions<T>, "queryKey" | "queryFn">;

/** Returns the query for `GET url`, for `useQueries` and the methods of `queryClient`. */
export function buildQuery<P extends ApiPath<"get">>(url: P, parameters: Parameters<P> = {}) {
  return queryOptions<ResponseBody<"get", P>>({
    queryKey: [url, parameters],
    queryFn: ({ signal }) => request("get", url, { ...parameters, signal }),
  });
}

export function useApi<P extends ApiPath<"get">>(
  url: P,
  parameters?: Parameters<P>,
  options?: Options<ResponseBody<"get", P>>,
) {
  return useQuery({ ...buildQuery(url, parameters), ...options });
}

interface PagedOptions {
  enabled?: boolean;
  gcTime?: number;
  staleTime?: number;
  refetchInterval?: number;
  refetchOnWindowFocus?: boolean;
}

/** Loads a list that is paginated by `cursor` and `next_cursor`. */
export function usePagedApi<P extends ApiPath<"get">>(
  url: P,
  parameters: Parameters<P> = {},
  options?: PagedOptions,
) {
  return useInfiniteQuery({
    queryKey: [url, parameters, "pages"],
    queryFn: ({ signal, pageParam: cursor }) =>
      request("get", url, { ...parameters, query: { ...parameters.query, cursor }, signal }),
    initialPageParam: null as string | null,
    getNextPageParam: (page) => (page as { next_cursor: string | null }).next_cursor,
    ...options,
  });
}
