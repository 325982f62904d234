// The header that a conversation's transcript and debug view share.

import { type ReactNode, useRef, useState } from "react";
import { Link, useNavigate } from "react-router";
import { request, type Schemas } from "@/api/client";
import {
  buildAgentPath,
  buildDebugPath,
  buildPath,
  buildReplayPath,
  buildTranscriptPath,
} from "@/app/links";
import { canDebug, canManage } from "@/app/session";
import { ActionButton } from "@/components/Buttons";
import { Icon } from "@/components/Icon";
import { PageHeader } from "@/components/Page";
import { showToast } from "@/components/Toasts";
import { Time } from "@/components/Values";
import type { Conversation } from "./ConversationView";
import { DeleteConversationDialog } from "./DeleteConversationDialog";
import { useShortcut } from "./useShortcut";

/** Runs on a click, so that the first screen does not wait for the agent's whole list. */
async function findAdjacentId({ agent_id: agentId, id }: Conversation, offset: number) {
  const ids: string[] = [];
  let cursor: string | null = null;
  do {
    const page: Schemas["ConversationPage"] = await request(
      "get",
      "/agents/{agentId}/conversations",
      { path: { agentId }, query: { cursor } },
    );
    ids.push(...page.conversations.map((conversation) => conversation.id));
    const index = ids.indexOf(id);
    if (index >= 0 && index + offset < ids.length) return ids[index + offset];
    cursor = page.next_cursor;
  } while (cursor);
}

interface AdjacentButtonProps {
  conversation: Conversation;
  offset: -1 | 1;
  getPath: (conversationId: string) => string;
}

function AdjacentButton({ conversation, offset, getPath }: AdjacentButtonProps) {
  const ref = useRef<HTMLButtonElement>(null);
  const navigate = useNavigate();
  const isPrevious = offset < 0;
  const label = isPrevious ? "Previous conversation" : "Next conversation";
  useShortcut(isPrevious ? "[" : "]", () => ref.current?.click());
  async function openAdjacent() {
    const adjacentId = await findAdjacentId(conversation, offset);
    if (!ref.current) return;
    if (adjacentId) navigate(getPath(adjacentId));
    else showToast(`This is the ${isPrevious ? "most" : "least"} recently active conversation.`);
  }
  return (
    <ActionButton
      ref={ref}
      className="square"
      aria-label={label}
      title={label}
      onAction={openAdjacent}
    >
      <Icon name={isPrevious ? "left" : "right"} />
    </ActionButton>
  );
}

interface ConversationHeaderProps {
  conversation: Conversation;
  currentTab: "Debug" | "Transcript";
  /** The turn at which the Transcript tab opens. */
  turnIndex?: number;
  badge: ReactNode;
  actions: ReactNode;
  status?: ReactNode;
}

export function ConversationHeader(props: ConversationHeaderProps) {
  const { conversation, currentTab, turnIndex, badge, actions, status } = props;
  const { id, agent_id: agentId, replay_id: replayId, user_id: userId } = conversation;
  const sourceId = conversation.forked_from;
  const [isDeleting, setIsDeleting] = useState(false);
  const getPath = (conversationId: string) =>
    (currentTab === "Debug" ? buildDebugPath : buildTranscriptPath)(agentId, conversationId);
  const tabs: [string, string][] = [
    ["Debug", buildDebugPath(agentId, id)],
    ["Transcript", buildPath(buildTranscriptPath(agentId, id), { index: turnIndex })],
  ];
  return (
    <>
      <PageHeader
        title={id}
        breadcrumbs={[
          ["Agents", "/"],
          [agentId, buildAgentPath(agentId)],
        ]}
        badge={badge}
        tabs={canDebug() ? tabs : []}
        currentTab={currentTab}
        actions={
          <>
            {actions}
            {canManage() && (
              <button type="button" onClick={() => setIsDeleting(true)}>
                Delete
              </button>
            )}
            <div className="joined">
              <AdjacentButton conversation={conversation} offset={-1} getPath={getPath} />
              <AdjacentButton conversation={conversation} offset={1} getPath={getPath} />
            </div>
          </>
        }
        details={
          <p className="about">
            {replayId && <Link to={buildReplayPath(agentId, replayId)}>Part of a replay</Link>}
            {sourceId && sourceId !== replayId && (
              <span>
                Fork of <Link to={getPath(sourceId)}>{sourceId}</Link>
              </span>
            )}
            {userId && (
              <span>
                User <Link to={buildAgentPath(agentId, "", { q: userId })}>{userId}</Link>
              </span>
            )}
            <span>
              Started <Time value={conversation.started_at} />
            </span>
            {status}
          </p>
        }
      />
      {isDeleting && (
        <DeleteConversationDialog
          conversation={conversation}
          onClose={() => setIsDeleting(false)}
        />
      )}
    </>
  );
}
