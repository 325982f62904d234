import { showToast } from "@/components/Toasts";
import { sleep } from "@/lib/sleep";
import { type ApiPath, type RequestOptions, requestRaw } from "./client";
import { getRetryDelayMs } from "./transport";

const OBJECT_URL_LIFETIME_MS = 60_000;

/** Saves the response of `GET url` as a file. A plain link could not carry the credential. */
export async function downloadFile<P extends ApiPath<"get">>(
  url: P,
  { path, query }: RequestOptions<"get", P>,
) {
  showToast("Preparing the file…");
  let response = await requestRaw("get", url, { path, query: { ...query, poll: true } });
  // On AWS a slow export continues in the background.
  while (response.status === 202) {
    await sleep(getRetryDelayMs(response));
    const { searchParams } = new URL(response.headers.get("Location") ?? "", response.url);
    response = await requestRaw("get", url, { path, query: Object.fromEntries(searchParams) });
  }
  // The server names the file, because an id that it scrubbed must not appear in the name.
  const disposition = response.headers.get("Content-Disposition");
  const fileName = disposition?.match(/filename="([^"]+)"/)?.[1] ?? "export";
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
  showToast(`Saved ${fileName}.`);
}
