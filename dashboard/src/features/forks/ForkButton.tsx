import { useNavigate } from "react-router";
import { request } from "@/api/client";
import { buildDebugPath } from "@/app/links";
import { ActionButton } from "@/components/Buttons";
import { Icon } from "@/components/Icon";

interface ForkButtonProps {
  conversation: { id: string };
  /** Makes this "Fork from here", which copies only the turns before that one. */
  beforeTurnId?: string;
  /** For "Fork conversation": the open turn, whose question the fork's composer offers. */
  aboutTurnId?: string | null;
}

export function ForkButton({ conversation, beforeTurnId, aboutTurnId }: ForkButtonProps) {
  const navigate = useNavigate();
  async function createFork() {
    const { conversation: fork } = await request(
      "post",
      "/agents/conversations/{conversationId}/fork",
      {
        path: { conversationId: conversation.id },
        body: { before_turn_id: beforeTurnId, about_turn_id: aboutTurnId },
      },
    );
    navigate(buildDebugPath(fork.agent_id, fork.id));
  }
  return (
    <ActionButton
      title={beforeTurnId && "Copy the conversation up to this turn, to rerun its question"}
      onAction={createFork}
    >
      <Icon name="fork" />
      {beforeTurnId ? "Fork from here" : "Fork conversation"}
    </ActionButton>
  );
}
