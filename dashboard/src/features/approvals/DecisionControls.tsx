import { type MouseEvent, type ReactNode, useLayoutEffect, useRef, useState } from "react";
import { request } from "@/api/client";
import { queryClient, refetchQueries } from "@/api/queries";
import { ActionButton } from "@/components/Buttons";
import { Icon } from "@/components/Icon";
import { showToast } from "@/components/Toasts";
import { buildApprovalQuery } from "./approvalQuery";
import { MarkSafeDialog } from "./MarkSafeDialog";
import { type ApprovalOutcome, OutcomeLine } from "./OutcomeLine";
import { useStablePosition } from "./useStablePosition";

/** Refuses a click on its buttons until their position is stable. */
function StableActions({ children }: { children: (isDisabled: boolean) => ReactNode }) {
  const ref = useRef<HTMLDivElement>(null);
  const { isStable, checkStable } = useStablePosition(ref);
  useLayoutEffect(() => {
    const element = ref.current as HTMLDivElement;
    // The parent keeps this height, which in a narrow window exceeds that of the outcome.
    return () => element.parentElement?.style.setProperty("--height", `${element.offsetHeight}px`);
  }, []);
  function refuseUnstableClick(event: MouseEvent) {
    // `detail` is 0 for a key, which acts on the focused button at any position.
    if (!event.detail || !(event.target as Element).closest("button") || checkStable()) return;
    event.stopPropagation();
    showToast(
      "Nothing was decided: this call has only just moved here. Check it, then click again.",
      "bad",
    );
  }
  return (
    <div className="actions" ref={ref} onClickCapture={refuseUnstableClick}>
      {children(!isStable)}
    </div>
  );
}

interface DecisionControlsProps {
  approvalId: string;
  tool: string;
  isWhatIf: boolean;
  outcome: ApprovalOutcome | null;
}

/** Approve and Reject. `outcome` replaces them at the same height, so nothing below shifts. */
export function DecisionControls({ approvalId, tool, isWhatIf, outcome }: DecisionControlsProps) {
  const [reason, setReason] = useState("");
  const [isConfirming, setIsConfirming] = useState(false);
  async function sendDecision(decision: "approve" | "reject", markSafe = false) {
    try {
      const response = await request("post", "/approvals/{id}/decision", {
        path: { id: approvalId },
        body: { decision, reason: reason.trim() || null, mark_safe: markSafe },
      });
      const { queryKey } = buildApprovalQuery(approvalId);
      await queryClient.cancelQueries({ queryKey });
      queryClient.setQueryData(queryKey, response);
      showToast(`${tool} was ${response.approval.status}.`);
    } finally {
      // Also after a refusal, because a colleague may have decided first.
      void refetchQueries();
    }
  }
  const renderControls = (isDisabled: boolean) => (
    <>
      <ActionButton
        className="primary"
        aria-disabled={isDisabled}
        onAction={() => sendDecision("approve")}
      >
        <Icon name="check" />
        Approve
      </ActionButton>
      <ActionButton aria-disabled={isDisabled} onAction={() => sendDecision("reject")}>
        <Icon name="close" />
        Reject
      </ActionButton>
      {isWhatIf && (
        <ActionButton
          aria-disabled={isDisabled}
          title="Approve, and let every later what-if run really run this tool without asking"
          onAction={() => setIsConfirming(true)}
        >
          Approve and mark as safe
        </ActionButton>
      )}
      <input
        aria-label="Reason"
        placeholder="Reason (optional)"
        maxLength={2000}
        value={reason}
        onChange={(event) => setReason(event.target.value)}
      />
    </>
  );
  return (
    <div className="decision">
      {outcome ? (
        <OutcomeLine outcome={outcome} />
      ) : (
        <StableActions>{renderControls}</StableActions>
      )}
      {isConfirming && (
        <MarkSafeDialog
          tool={tool}
          onConfirm={() => sendDecision("approve", true)}
          onClose={() => setIsConfirming(false)}
        />
      )}
    </div>
  );
}
