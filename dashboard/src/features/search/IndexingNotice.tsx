import { refetchQueries } from "@/api/queries";
import { ActionButton } from "@/components/Buttons";
import { Notice } from "@/components/Feedback";
import { formatCount } from "@/lib/format";

export function IndexingNotice({ pendingCount }: { pendingCount: number }) {
  if (!pendingCount) return null;
  return (
    <Notice tone="warn">
      {`Still indexing: about ${formatCount(pendingCount, "turn")} may be missing here. `}
      <ActionButton className="link" onAction={refetchQueries}>
        Check again
      </ActionButton>
    </Notice>
  );
}
