import { useApi } from "@/api/queries";
import { isConnected } from "@/api/transport";

const RECONNECT_INTERVAL_MS = 2000;

/** Says that the page may be outdated, and probes the server until it responds. */
export function ConnectionBanner() {
  const isOffline = !isConnected.useValue();
  useApi("/healthz", {}, { enabled: isOffline, refetchInterval: RECONNECT_INTERVAL_MS });
  return (
    isOffline && (
      <div className="notice warn connection-banner" role="status">
        Connection lost. This page may be out of date. Reconnecting…
      </div>
    )
  );
}
