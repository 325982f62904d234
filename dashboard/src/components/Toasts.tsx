import { createStore } from "@/lib/store";
import { Icon } from "./Icon";

const DURATION_MS = { good: 4000, bad: 10_000 };

const currentToast = createStore<{ message: string; tone: "good" | "bad" } | null>(null);
let dismissTimer: number | undefined;

export function showToast(message: string, tone: "good" | "bad" = "good") {
  clearTimeout(dismissTimer);
  dismissTimer = setTimeout(() => currentToast.set(null), DURATION_MS[tone]);
  currentToast.set({ message, tone });
}

export function Toasts() {
  const toast = currentToast.useValue();
  return (
    <div id="toasts" role="status">
      {toast && (
        <div className={`toast ${toast.tone}`}>
          <Icon name={toast.tone === "bad" ? "alert" : "check"} />
          <span>{toast.message}</span>
        </div>
      )}
    </div>
  );
}
