import { createStore } from "@/lib/store";
import { rootUrl } from "./config";

/** A credential's role never changes, so the two are stored together. */
export interface Session {
  credential: string;
  tenant: string;
  role: string;
}

const STORAGE_KEY = `turnlog:${rootUrl.pathname}`;
// A sign-out is stored, or the issuer would sign the next person in as the previous one.
const SIGNED_OUT = false;

function loadSession(): Session | typeof SIGNED_OUT | null {
  try {
    return JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "null");
  } catch {
    return null;
  }
}

export const session = createStore(loadSession() || null);
/** Why the last sign-in failed or the session ended. The sign-in page shows it. */
export const signInNotice = createStore<string | null>(null);

export function saveSession(next: Session | typeof SIGNED_OUT | null) {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(next));
  } catch {
    // With storage disabled, the session lasts until the page is reloaded.
  }
  session.set(next || null);
}

/** Ends the session. Without a `reason`, the user chose to sign out. */
export function endSession(reason?: string) {
  signInNotice.set(reason ?? null);
  saveSession(reason ? null : SIGNED_OUT);
}

export const hasSignedOut = () => loadSession() === SIGNED_OUT;

// The application remounts when the session changes, so components may call these directly.
export const canManage = () => ["owner", "admin"].includes(session.get()?.role ?? "");
export const canDebug = () => canManage() || session.get()?.role === "developer";

addEventListener("storage", (event) => {
  if (event.key === STORAGE_KEY) session.set(loadSession() || null);
});
