import createClient, { createQuerySerializer } from "openapi-fetch";
import { rootUrl } from "@/app/config";
import { endSession, session } from "@/app/session";
import { hasStatus } from "./errors";
import { parseJson } from "./json";
import { savePreloadedResponse, takePreloadedResponse } from "./preload";
import type { components, paths } from "./schema";
import { fetchQueued } from "./transport";

export type Schemas = components["schemas"];
export type Method = "get" | "post" | "put" | "patch" | "delete";
export type ApiPath<M extends Method> = {
  [P in keyof paths]: paths[P] extends Record<M, object> ? P : never;
}[keyof paths];

type Operation<M extends Method, P extends keyof paths> = paths[P][M];
type JsonContent<T> = T extends { content: { "application/json": infer Body } } ? Body : never;
type DeepPartial<T> = T extends object ? { [K in keyof T]?: DeepPartial<T[K]> } : T;

export type ResponseBody<M extends Method, P extends keyof paths> =
  Operation<M, P> extends { responses: infer R }
    ? JsonContent<R[Extract<keyof R, 200 | 201 | 202>]>
    : never;

/** Filters such as `metadata.NAME` have open-ended names. An array repeats its parameter. */
export type Query = Record<
  string,
  string | number | boolean | readonly string[] | null | undefined
>;

export interface RequestOptions<M extends Method, P extends keyof paths> {
  path?: Operation<M, P> extends { parameters: { path: infer Ids } } ? Ids : never;
  query?: Query;
  body?: Operation<M, P> extends { requestBody?: infer B } ? DeepPartial<JsonContent<B>> : never;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

async function fetchWithSession(request: Request): Promise<Response> {
  const current = request.headers.has("Authorization") ? null : session.get();
  if (current) request.headers.set("Authorization", `Bearer ${current.credential}`);
  try {
    return await fetchQueued(request);
  } catch (error) {
    if (hasStatus(error, 401) && current && current === session.get()) {
      endSession(`${error.message} Sign in again to continue.`);
    }
    throw error;
  }
}

const serializeEncodedQuery = createQuerySerializer();

/** The library encodes only values, but a name such as `meta.KEY` contains users' text too. */
function serializeQuery(query: object): string {
  const entries = Object.entries(query).map(([name, value]) => [encodeURIComponent(name), value]);
  return serializeEncodedQuery(Object.fromEntries(entries));
}

const client = createClient<paths>({
  querySerializer: serializeQuery,
  baseUrl: rootUrl.href,
  fetch: (request) => takePreloadedResponse(request) ?? fetchWithSession(request),
});

/** Sends `GET url` now. The next request for the same URL receives its response. */
export function preloadResponse<P extends ApiPath<"get">>(
  url: P,
  params: Pick<RequestOptions<"get", P>, "path" | "query">,
) {
  function fetch(request: Request) {
    const response = fetchWithSession(request);
    savePreloadedResponse(request.url, response);
    return response;
  }
  // After a failure the page sends the request again, and reports the error.
  client
    .request("get", url as never, { params, fetch, parseAs: "stream" } as never)
    .catch(() => {});
}

/** Returns the unread response, for streams, downloads and headers. Throws `ApiError` unless 2xx. */
export async function requestRaw<M extends Method, P extends ApiPath<M>>(
  method: M,
  url: P,
  { path, query, ...options }: RequestOptions<M, P> = {},
): Promise<Response> {
  const init = { ...options, params: { path, query }, parseAs: "stream" };
  const { response } = await client.request(method, url as never, init as never);
  return response;
}

/** Returns the parsed body of `response`, or null if it is empty. */
export async function readJson<T>(response: Response): Promise<T> {
  return parseJson<T>((await response.text()) || "null");
}

/** Returns the parsed body of the response. Throws `ApiError` unless it is 2xx. */
export async function request<M extends Method, P extends ApiPath<M>>(
  method: M,
  url: P,
  options?: RequestOptions<M, P>,
): Promise<ResponseBody<M, P>> {
  return readJson(await requestRaw(method, url, options));
}
