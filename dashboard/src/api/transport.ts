import pLimit from "p-limit";
import pRetry from "p-retry";
import { config } from "@/app/config";
import { createStore } from "@/lib/store";
import { ApiError } from "./errors";

// Below the gateway's timeout, so a request that ran until that timeout is not repeated.
const MAX_RETRY_TIME_MS = 20_000;
const MIN_BACKOFF_MS = 500;
const MAX_BACKOFF_MS = 15_000;

const limitConcurrency = pLimit(config.maxConcurrentRequests ?? Number.POSITIVE_INFINITY);

/** False from a request that could not reach the server until the next one that does. */
export const isConnected = createStore(true);

class ThrottledError extends ApiError {}

async function fetchOnce(request: Request): Promise<Response> {
  const response = await fetch(request.clone(), { signal: request.signal }).catch((error) => {
    if (request.signal.aborted) throw error;
    isConnected.set(false);
    throw new ApiError(0, "turnlog cannot be reached.");
  });
  isConnected.set(true);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const detail = body?.detail ?? body?.message ?? `turnlog answered ${response.status}.`;
  // Only the gateway's own 503, for a request that no function received, has this header.
  const ErrorType = response.headers.has("Refresh") ? ThrottledError : ApiError;
  throw new ErrorType(response.status, detail, body);
}

/** Sends `request` within the concurrency limit, and retries it while the gateway throttles it. */
export function fetchQueued(request: Request): Promise<Response> {
  return limitConcurrency(() =>
    pRetry(() => fetchOnce(request), {
      shouldRetry: ({ error }) => error instanceof ThrottledError,
      retries: Number.POSITIVE_INFINITY,
      minTimeout: 100,
      maxTimeout: 2000,
      maxRetryTime: MAX_RETRY_TIME_MS,
      randomize: true,
    }),
  );
}

/** Returns the delay after a failure, given the previous delay `backoffMs`, which starts at 0. */
export function getNextBackoffMs(backoffMs: number): number {
  return Math.min(Math.max(2 * backoffMs, MIN_BACKOFF_MS), MAX_BACKOFF_MS);
}

/** Returns how long `response` asks a polling client to wait before its next request. */
export function getRetryDelayMs(response: Response): number {
  return 1000 * Number(response.headers.get("Retry-After"));
}
