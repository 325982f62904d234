// The controls that export a conversation or a turn, and push a conversation.

import { useState } from "react";
import type { Query, Schemas } from "@/api/client";
import { downloadFile } from "@/api/download";
import { canManage } from "@/app/session";
import { Menu, MenuItem } from "@/components/Buttons";
import { Icon } from "@/components/Icon";
import { PushDialog } from "./PushDialog";

interface TraceActionProps {
  conversation: Pick<Schemas["ConversationView"], "id" | "agent_id">;
}

/** Exports the turn `turnId`, or else the whole `conversation`. */
export function ExportMenu({ conversation, turnId }: TraceActionProps & { turnId?: string }) {
  const renderItem = (title: string, hint: string, query: Query) => (
    <MenuItem
      title={title}
      hint={hint}
      onAction={() =>
        downloadFile("/agents/{agentId}/conversations/{conversationId}/execution-trace/export", {
          path: { agentId: conversation.agent_id, conversationId: conversation.id },
          query: { ...query, turn_id: turnId },
        })
      }
    />
  );
  return (
    <Menu
      title={
        <>
          <Icon name="download" />
          {turnId ? "Export turn" : "Export"}
        </>
      }
    >
      <p>With secrets removed</p>
      {renderItem("Trace", "JSON that imports back", { format: "json" })}
      {renderItem("Spans", "OTLP protobuf", { format: "otlp" })}
      {renderItem("Eval cases", "JSONL, one line per turn", { format: "evals" })}
      {canManage() && (
        <>
          <p>With secrets included</p>
          {renderItem("Unscrubbed trace", "Recorded in the audit log", { scrub: false })}
        </>
      )}
    </Menu>
  );
}

export function PushButton({ conversation }: TraceActionProps) {
  const [isOpen, setIsOpen] = useState(false);
  return (
    <>
      <button type="button" onClick={() => setIsOpen(true)}>
        <Icon name="upload" />
        Push
      </button>
      {isOpen && (
        <PushDialog
          agentId={conversation.agent_id}
          conversationId={conversation.id}
          onClose={() => setIsOpen(false)}
        />
      )}
    </>
  );
}
