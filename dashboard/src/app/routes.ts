import { queryOptions } from "@tanstack/react-query";
import type { ComponentType } from "react";
import { loadChunk } from "./chunks";
import { canDebug, canManage } from "./session";

export interface PageRoute {
  path: string;
  /** The page's module under `features/`. Its default export is the page. */
  module: string;
  canOpen?: () => boolean;
}

const AGENT = "/agents/:agentId";
const CONVERSATION = `${AGENT}/conversations/:conversationId`;

export const ROUTES: PageRoute[] = [
  { path: "/", module: "agents/AgentsPage" },
  { path: AGENT, module: "conversations/ConversationsPage" },
  { path: CONVERSATION, module: "conversations/TranscriptPage" },
  { path: `${CONVERSATION}/debug`, module: "turns/DebugPage", canOpen: canDebug },
  { path: `${AGENT}/overview`, module: "overview/OverviewPage", canOpen: canDebug },
  { path: `${AGENT}/overview/problems/:id`, module: "problems/ProblemPage", canOpen: canDebug },
  { path: `${AGENT}/search`, module: "search/SearchPage", canOpen: canDebug },
  { path: `${AGENT}/replay`, module: "replay/ReplaysPage", canOpen: canDebug },
  { path: `${AGENT}/replay/:id`, module: "replay/ReplayPage", canOpen: canDebug },
  { path: `${AGENT}/configure`, module: "settings/SettingsPage", canOpen: canDebug },
  { path: "/inbox", module: "approvals/InboxPage", canOpen: canDebug },
  { path: "/admin/arrivals", module: "admin/ArrivalsPage", canOpen: canDebug },
  { path: "/admin/destinations", module: "admin/DestinationsPage", canOpen: canDebug },
  { path: "/admin/keys", module: "admin/KeysPage", canOpen: canManage },
  { path: "/admin/audit", module: "admin/AuditPage", canOpen: canManage },
  { path: "/admin/guardrails", module: "admin/GuardrailsPage", canOpen: canManage },
  { path: "/admin/alerts", module: "admin/AlertsPage", canOpen: canManage },
];

const PAGE_MODULES = import.meta.glob<{ default: ComponentType }>("../features/*/*Page.tsx");

export function buildPageQuery(module: string) {
  const sourcePath = `features/${module}.tsx`;
  return queryOptions({
    queryKey: ["page", module],
    queryFn: () => loadChunk(sourcePath, PAGE_MODULES[`../${sourcePath}`]),
    staleTime: "static",
    gcTime: Number.POSITIVE_INFINITY,
  });
}
