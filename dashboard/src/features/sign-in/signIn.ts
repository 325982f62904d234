import { request } from "@/api/client";
import { formatError } from "@/api/errors";
import { loadChunk } from "@/app/chunks";
import { rootUrl } from "@/app/config";
import { saveSession, session, signInNotice } from "@/app/session";
import { showToast } from "@/components/Toasts";

export const loadOidc = () => loadChunk("features/sign-in/oidc.ts", () => import("./oidc"));

/** Starts a session with `credential`, an API key or an ID token. */
export async function signIn(credential: string) {
  if (!/^[!-~]+$/.test(credential)) throw new Error("That does not look like a key.");
  const caller = await request("get", "/me", {
    headers: { Authorization: `Bearer ${credential}` },
  });
  if (caller.role === "agent") {
    throw new Error("That is an agent's key, which only sends traces. Use a person's key.");
  }
  signInNotice.set(null);
  if (credential !== session.get()?.credential) saveSession({ credential, ...caller });
}

/** Signs in with the key in the URL's fragment, or with the issuer's response in its query. */
export async function signInFromUrl() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  const isRedirectFromIssuer =
    location.pathname === rootUrl.pathname && new URLSearchParams(location.search).has("state");
  try {
    if (key !== null) {
      history.replaceState(null, "", location.pathname + location.search);
      await signIn(key);
    } else if (isRedirectFromIssuer) {
      await signIn(await (await loadOidc()).finishSingleSignOn());
    }
  } catch (error) {
    if (session.get()) showToast(formatError(error), "bad");
    else signInNotice.set(formatError(error));
  }
}
