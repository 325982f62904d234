import { useState } from "react";
import { useNavigate } from "react-router";
import { request } from "@/api/client";
import { queryClient } from "@/api/queries";
import { buildAgentPath } from "@/app/links";
import { ActionButton } from "@/components/Buttons";
import { Dialog } from "@/components/Dialog";
import { Field } from "@/components/Form";
import { CONVERSATION_URL, type Conversation } from "./ConversationView";

interface DeleteConversationDialogProps {
  conversation: Conversation;
  onClose: () => void;
}

/** Confirms a deletion, and lists the copies that it cannot reach. */
export function DeleteConversationDialog({ conversation, onClose }: DeleteConversationDialogProps) {
  const { id, agent_id: agentId } = conversation;
  const navigate = useNavigate();
  const [erasesArchives, setErasesArchives] = useState(false);
  async function deleteConversation() {
    await request("delete", CONVERSATION_URL, {
      path: { conversationId: id },
      query: { erase_archives: erasesArchives },
    }).finally(onClose);
    // Cached lists contain the conversation and its forks.
    queryClient.removeQueries({
      type: "inactive",
      predicate: ({ queryKey }) => String(queryKey[0]).startsWith("/"),
    });
    const notice = `${id} was deleted${erasesArchives ? ", with its archive copies" : ""}.`;
    navigate(buildAgentPath(agentId), { replace: true, state: { notice } });
  }
  return (
    <Dialog title="Delete this conversation?" onClose={onClose}>
      <p>
        This deletes {id} with its turns, approvals, explanations and forks. It cannot be undone.
      </p>
      <Field
        label="Also erase its archive copies"
        hint="Includes those of its forks, in every archive, even one that has been removed."
        type="checkbox"
        checked={erasesArchives}
        onChange={(event) => setErasesArchives(event.currentTarget.checked)}
      />
      <section aria-label="What remains">
        <h3>What remains</h3>
        <ul className="remains">
          {!erasesArchives && <li>Its archive copies, if it was ever pushed to an archive.</li>}
          <li>Anything pushed to another product or a webhook, and downloaded files.</li>
          <li>Its id, in the audit log and the list of deliveries.</li>
          <li>Backups of this deployment, until they expire.</li>
        </ul>
      </section>
      <div className="actions end">
        <button type="button" data-autofocus onClick={onClose}>
          Cancel
        </button>
        <ActionButton className="danger" onAction={deleteConversation}>
          Delete conversation
        </ActionButton>
      </div>
    </Dialog>
  );
}
