import { useState } from "react";
import { ActionButton } from "@/components/Buttons";
import { ReplayDialog, type ReplayDialogProps } from "./ReplayDialog";

/** Opens the dialog that replays the turns that match `filter`. */
export function ReplayButton(props: Pick<ReplayDialogProps, "agentId" | "filter">) {
  const [isOpen, setIsOpen] = useState(false);
  return (
    <>
      <ActionButton onAction={() => setIsOpen(true)}>Replay these turns</ActionButton>
      {isOpen && <ReplayDialog {...props} onClose={() => setIsOpen(false)} />}
    </>
  );
}
