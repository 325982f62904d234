import { Link } from "react-router";
import { buildAgentPath } from "@/app/links";
import { canManage } from "@/app/session";
import { Notice } from "@/components/Feedback";

export function NoWebhookNotice({ agentId }: { agentId: string }) {
  return (
    <Notice tone="warn">
      This agent has no webhook, so turnlog cannot start a what-if run.{" "}
      {canManage() ? "Set" : "Ask an owner or admin to set"} the webhook URL in{" "}
      <Link to={buildAgentPath(agentId, "/configure")}>the agent's settings</Link>.
    </Notice>
  );
}
