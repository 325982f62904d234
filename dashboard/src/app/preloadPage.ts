import { matchRoutes } from "react-router";
import { preloadResponse } from "@/api/client";
import { queryClient } from "@/api/queries";
import { PAGE_SIZE } from "@/features/conversations/pageRange";
import { prefetchTurn } from "@/features/turns/turnDetailQuery";
import { parseTurnOrder } from "@/features/turns/turnOrder";
import { rootUrl } from "./config";
import { parsePathIds } from "./location";
import { buildPageQuery, ROUTES } from "./routes";
import { session } from "./session";

/** Starts the requests of `useDebugData`, which are slow for a long conversation. */
function preloadDebugData(conversationId: string, search: URLSearchParams) {
  const url = "/agents/conversations/{conversationId}";
  const path = { conversationId };
  const query = { ...parseTurnOrder(search), limit: PAGE_SIZE };
  preloadResponse(url, { path });
  preloadResponse(`${url}/debug-log`, { path, query });
  preloadResponse(`${url}/findings`, { path });
  preloadResponse(`${url}/overview`, { path });
  const turnId = search.get("turn");
  if (turnId && !search.has("index")) prefetchTurn({ id: turnId, conversation_id: conversationId });
}

/** Starts to load the code and the data of the page at `location`, before the first render. */
export function preloadPage() {
  const pathname = location.pathname.slice(rootUrl.pathname.length - 1);
  const route = matchRoutes(ROUTES, pathname)?.[0].route;
  if (!route || !session.get() || route.canOpen?.() === false) return;
  // The code is queued first, because nothing can be shown without it.
  queryClient.prefetchQuery(buildPageQuery(route.module));
  if (route.module === "turns/DebugPage") {
    preloadDebugData(parsePathIds(pathname).resourceId, new URLSearchParams(location.search));
  }
}
