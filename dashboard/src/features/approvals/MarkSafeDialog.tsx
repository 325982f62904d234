import { ConfirmDialog } from "@/components/Dialog";

interface MarkSafeDialogProps {
  tool: string;
  onConfirm: () => Promise<unknown>;
  onClose: () => void;
}

export function MarkSafeDialog({ tool, ...handlers }: MarkSafeDialogProps) {
  return (
    <ConfirmDialog title={`Mark ${tool} as safe?`} confirmLabel="Always run for real" {...handlers}>
      {tool} will really run in every later what-if run and replay, without asking. Mark it only if
      it changes nothing. You can undo this in the agent's settings.
    </ConfirmDialog>
  );
}
