import { useState } from "react";
import { Link, useNavigate } from "react-router";
import { request } from "@/api/client";
import { queryClient } from "@/api/queries";
import { buildAgentPath, buildEvaluatorPath } from "@/app/links";
import { ActionButton } from "@/components/Buttons";
import { ConfirmDialog } from "@/components/Dialog";
import { showToast } from "@/components/Toasts";
import { EVALUATOR_URL, type Evaluator, LIST_URL, refetchEvaluators, startRun } from "./evaluators";
import { LlmRunDialog } from "./LlmRunDialog";

export function EvaluatorActions({
  agentId,
  evaluator,
}: {
  agentId: string;
  evaluator: Evaluator;
}) {
  const { name, type } = evaluator;
  const navigate = useNavigate();
  const [isRunDialogOpen, setIsRunDialogOpen] = useState(false);
  // The revision that the user saw when asking, so that a colleague's later edit is not deleted.
  const [revisionToDelete, setRevisionToDelete] = useState<number | null>(null);

  async function deleteEvaluator() {
    const options = { path: { agentId, name }, query: { revision: revisionToDelete } };
    await request("delete", EVALUATOR_URL, options).catch((error) => {
      refetchEvaluators();
      throw error;
    });
    queryClient.removeQueries({ queryKey: [LIST_URL] });
    queryClient.removeQueries({ queryKey: [EVALUATOR_URL] });
    showToast(`Deleted ${name}.`);
    navigate(buildAgentPath(agentId, "/evals"), { replace: true });
  }

  return (
    <>
      <ActionButton
        onAction={() => (type === "llm" ? setIsRunDialogOpen(true) : startRun(agentId, name))}
      >
        {type === "learned" ? "Retrain" : "Run on stored turns"}
      </ActionButton>
      <Link className="button" to={buildEvaluatorPath(agentId, name, { edit: true })}>
        Edit
      </Link>
      <button type="button" onClick={() => setRevisionToDelete(evaluator.revision)}>
        Delete
      </button>
      {isRunDialogOpen && (
        <LlmRunDialog
          agentId={agentId}
          evaluator={evaluator}
          onClose={() => setIsRunDialogOpen(false)}
        />
      )}
      {revisionToDelete !== null && (
        <ConfirmDialog
          title={`Delete ${name}?`}
          confirmLabel="Delete evaluator"
          onConfirm={deleteEvaluator}
          onClose={() => setRevisionToDelete(null)}
        >
          {type === "llm"
            ? "It stops scoring. The scores that it stored stay on their turns."
            : "It stops scoring, and its scores are removed. Operators' verdicts are kept."}
        </ConfirmDialog>
      )}
    </>
  );
}
