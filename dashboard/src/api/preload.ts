// Responses that were requested before the code that reads them had loaded.

import { session } from "@/app/session";

// A response that is unused for longer than this may be outdated.
const MAX_AGE_MS = 3000;

const responsesByUrl = new Map<string, Promise<Response>>();

session.subscribe(() => responsesByUrl.clear());

export function savePreloadedResponse(url: string, response: Promise<Response>) {
  const discardLater = () => setTimeout(() => responsesByUrl.delete(url), MAX_AGE_MS);
  responsesByUrl.set(url, response);
  response.then(discardLater, () => responsesByUrl.delete(url));
}

/** Removes and returns the preloaded response to `request`, if there is one. */
export function takePreloadedResponse({ method, url }: Request): Promise<Response> | undefined {
  if (method !== "GET") return undefined;
  const response = responsesByUrl.get(url);
  responsesByUrl.delete(url);
  return response;
}
