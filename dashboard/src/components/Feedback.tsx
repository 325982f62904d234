// The loading, empty and error states of a page or a part of one.

import type { ReactNode } from "react";
import { formatError, hasStatus } from "@/api/errors";
import { isConnected } from "@/api/transport";

export function Loading({ label = "Loading…" }: { label?: string }) {
  return (
    <div className="loading" role="status">
      <span className="spinner" />
      {label}
    </div>
  );
}

export function Empty({ title, children }: { title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <h2>{title}</h2>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Notice({
  tone,
  children,
}: {
  tone: "info" | "good" | "warn" | "bad";
  children: ReactNode;
}) {
  return (
    <div className={`notice ${tone}`} role={tone === "bad" ? "alert" : "note"}>
      {children}
    </div>
  );
}

export function LoadError({ error, onRetry }: { error: unknown; onRetry: () => unknown }) {
  const isNotFound = hasStatus(error, 404);
  return (
    <div className="empty" role="alert">
      <h2>{isNotFound ? "Not found" : "This could not be loaded"}</h2>
      <p>
        {formatError(error)}
        {isNotFound && " It may have expired or been deleted."}
      </p>
      {!isNotFound && (
        <button type="button" onClick={() => onRetry()}>
          Try again
        </button>
      )}
    </div>
  );
}

interface QueryViewProps<T> {
  query: { data: T | undefined; error: unknown; refetch: () => unknown };
  children: (data: T) => ReactNode;
}

/**
 * Renders the data of `query`. If a refetch fails because the resource is gone or forbidden, the
 * error replaces the data. After any other failure the data stays, so that no form loses its input.
 */
export function QueryView<T>({ query: { data, error, refetch }, children }: QueryViewProps<T>) {
  const isOnline = isConnected.useValue();
  if (error && (data === undefined || hasStatus(error, 403, 404))) {
    return <LoadError error={error} onRetry={refetch} />;
  }
  if (data === undefined) return <Loading />;
  return (
    <>
      {/* `ConnectionBanner` reports status 0, unless other requests reach the server. */}
      {Boolean(error) && (isOnline || !hasStatus(error, 0)) && (
        <Notice tone="warn">This may be out of date: {formatError(error)}</Notice>
      )}
      {children(data)}
    </>
  );
}
