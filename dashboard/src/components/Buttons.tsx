import { type ComponentProps, type ReactNode, useEffect, useRef, useState } from "react";
import { formatError } from "@/api/errors";
import { suppressRepeatActivation } from "@/lib/doubleActivation";
import { Icon, type IconName } from "./Icon";
import { showToast } from "./Toasts";

type ActionButtonProps = Omit<ComponentProps<"button">, "onClick"> & { onAction: () => unknown };

/** A button that is busy while `onAction` runs, ignores a double-click, and toasts a failure. */
export function ActionButton({ onAction, ...props }: ActionButtonProps) {
  const [isBusy, setIsBusy] = useState(false);
  async function handleClick() {
    if (isBusy) return;
    suppressRepeatActivation();
    setIsBusy(true);
    try {
      await onAction();
    } catch (error) {
      showToast(formatError(error), "bad");
    } finally {
      setIsBusy(false);
    }
  }
  return <button type="button" aria-busy={isBusy || undefined} onClick={handleClick} {...props} />;
}

interface CopyButtonProps {
  label: string;
  getText: () => string;
  icon?: IconName;
}

export function CopyButton({ label, getText, icon = "copy" }: CopyButtonProps) {
  async function copyText() {
    if (!navigator.clipboard) throw new Error("The browser only allows copying over https.");
    await navigator.clipboard.writeText(getText());
    showToast("Copied.");
  }
  return (
    <ActionButton
      className="quiet square copy"
      aria-label={label}
      title={label}
      onAction={copyText}
    >
      <Icon name={icon} />
    </ActionButton>
  );
}

/** Closes a `<details>` on Escape, and on a click anywhere but its summary or a form inside it. */
export function useDropdown() {
  const ref = useRef<HTMLDetailsElement>(null);
  useEffect(() => {
    const menu = ref.current as HTMLDetailsElement;
    const listeners = new AbortController();
    const closeOnClick = ({ target }: MouseEvent) => {
      const control = (target as Element).closest("summary, form");
      if (!menu.contains(control)) menu.open = false;
    };
    const closeOnEscape = (event: KeyboardEvent) => {
      if (event.key !== "Escape" || !menu.open) return;
      event.stopPropagation();
      menu.open = false;
      menu.querySelector("summary")?.focus();
    };
    addEventListener("click", closeOnClick, { signal: listeners.signal });
    addEventListener("keydown", closeOnEscape, { signal: listeners.signal, capture: true });
    return () => listeners.abort();
  }, []);
  function close() {
    ref.current?.removeAttribute("open");
    ref.current?.querySelector("summary")?.focus();
  }
  return { ref, close };
}

/** A dropdown of buttons. It closes on Escape, on a click outside it, and on a click of an item. */
export function Menu({ title, children }: { title: ReactNode; children: ReactNode }) {
  const { ref } = useDropdown();
  return (
    <details className="menu" ref={ref}>
      <summary className="button">
        {title}
        <Icon name="down" />
      </summary>
      <div className="menu-items">{children}</div>
    </details>
  );
}

export function MenuItem({
  title,
  hint,
  onAction,
}: {
  title: string;
  hint?: string;
  onAction: () => unknown;
}) {
  return (
    <ActionButton onAction={onAction}>
      {title}
      {hint && <small>{hint}</small>}
    </ActionButton>
  );
}
