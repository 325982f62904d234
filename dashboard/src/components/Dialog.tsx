import { type ReactNode, useLayoutEffect, useRef } from "react";
import { suppressRepeatActivation } from "@/lib/doubleActivation";
import { ActionButton } from "./Buttons";
import { Icon } from "./Icon";

interface DialogProps {
  title: string;
  onClose: () => void;
  className?: string;
  children: ReactNode;
}

/** A modal dialog, open while it is mounted. It focuses its `data-autofocus` element. */
export function Dialog({ title, onClose, className, children }: DialogProps) {
  const ref = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const dialog = ref.current as HTMLDialogElement;
    suppressRepeatActivation(); // one of its buttons may open under the pointer
    dialog.showModal();
    dialog.querySelector<HTMLElement>("[data-autofocus]")?.focus();
    return () => dialog.close(); // restores the focus
  }, []);
  return (
    <dialog
      ref={ref}
      className={className}
      aria-label={title}
      onClose={(event) => event.target === ref.current && onClose()}
    >
      <header>
        <h2>{title}</h2>
        <button type="button" className="quiet square" aria-label="Close" onClick={onClose}>
          <Icon name="close" />
        </button>
      </header>
      <div className="dialog-body">{children}</div>
    </dialog>
  );
}

type ConfirmDialogProps = DialogProps & { confirmLabel: string; onConfirm: () => Promise<unknown> };

/** Asks before a destructive action. `children` states its consequence. */
export function ConfirmDialog({ confirmLabel, onConfirm, children, ...props }: ConfirmDialogProps) {
  return (
    <Dialog {...props}>
      <p>{children}</p>
      <div className="actions end">
        <button type="button" data-autofocus onClick={props.onClose}>
          Cancel
        </button>
        <ActionButton className="danger" onAction={() => onConfirm().finally(props.onClose)}>
          {confirmLabel}
        </ActionButton>
      </div>
    </Dialog>
  );
}
