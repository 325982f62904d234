import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { hasStatus } from "@/api/errors";
import { buildAgentPath } from "@/app/links";
import { Empty, QueryView } from "@/components/Feedback";

export const CONVERSATION_URL = "/agents/conversations/{conversationId}";

export type Conversation = Schemas["ConversationView"];

interface ConversationViewProps {
  query: UseQueryResult<Schemas["ConversationAnswer"]>;
  children: (conversation: Conversation) => ReactNode;
}

/** Renders the conversation of `query`, until a refetch finds that it no longer exists. */
export function ConversationView({ query, children }: ConversationViewProps) {
  if (!query.data || !hasStatus(query.error, 404)) {
    return <QueryView query={query}>{({ conversation }) => children(conversation)}</QueryView>;
  }
  const agentId = query.data.conversation.agent_id;
  return (
    <div role="alert">
      <Empty title="This conversation was deleted or has expired">
        <Link to={buildAgentPath(agentId)}>Go to the conversations of {agentId}</Link>
      </Empty>
    </div>
  );
}
