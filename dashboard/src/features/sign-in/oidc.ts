// Single sign-on: OpenID Connect's authorization code flow with PKCE.

import { ErrorResponse, OidcClient, WebStorageStateStore } from "oidc-client-ts";
import { request } from "@/api/client";
import { rootUrl } from "@/app/config";
import { hasSignedOut } from "@/app/session";

// Most issuers include an email address or a name only on request. The audit log shows it.
const PROFILE_SCOPE = "openid email profile";

interface Attempt {
  returnUrl: string;
  scope: string;
}

async function createOidcClient(): Promise<OidcClient> {
  const { oidc } = await request("get", "/sign-in.json");
  if (!oidc) throw new Error("Single sign-on is not configured.");
  const { client_id, ...metadata } = oidc;
  return new OidcClient({
    authority: metadata.authorization_endpoint,
    client_id,
    metadata,
    redirect_uri: rootUrl.href,
    stateStore: new WebStorageStateStore({ store: sessionStorage }),
  });
}

/** Redirects to the issuer. The returned promise never resolves, because the page unloads. */
export async function startSingleSignOn(scope = PROFILE_SCOPE): Promise<never> {
  if (!crypto.subtle)
    throw new Error("Single sign-on needs the dashboard to be served over https.");
  const state: Attempt = { returnUrl: location.pathname + location.search, scope };
  const prompt = hasSignedOut() ? "login" : undefined;
  const { url } = await (await createOidcClient()).createSigninRequest({ scope, state, prompt });
  location.assign(url);
  return new Promise(() => {});
}

/** Exchanges the code in the URL for an ID token, and restores the URL where sign-in started. */
export async function finishSingleSignOn(): Promise<string> {
  const callbackUrl = location.href;
  history.replaceState(null, "", rootUrl.pathname);
  const client = await createOidcClient();
  const { state } = await client.readSigninResponseState(callbackUrl).catch(() => {
    throw new Error("That sign-in was not started in this tab. Try again.");
  });
  const attempt = state.data as Attempt;
  history.replaceState(null, "", attempt.returnUrl);
  try {
    const { id_token: idToken } = await client.processSigninResponse(callbackUrl);
    if (!idToken) throw new Error("it sent no ID token");
    return idToken;
  } catch (error) {
    const isScopeRejected = error instanceof ErrorResponse && error.error === "invalid_scope";
    if (isScopeRejected && attempt.scope === PROFILE_SCOPE) return startSingleSignOn("openid");
    throw new Error(`The issuer did not sign you in: ${(error as Error).message}.`);
  }
}
