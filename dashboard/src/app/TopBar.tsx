import { Link, useLocation } from "react-router";
import { POLL_INTERVAL_MS, useApi } from "@/api/queries";
import iconUrl from "./icon.svg";
import { canDebug, canManage, endSession, session } from "./session";

const MAX_BADGE_COUNT = 9;
const ARRIVALS_PATH = "/admin/arrivals";

function PendingApprovalCount() {
  const query = { status: "pending", limit: MAX_BADGE_COUNT };
  const { data, isError } = useApi("/approvals", { query }, { refetchInterval: POLL_INTERVAL_MS });
  if (isError || !data?.approvals.length) return null;
  return (
    <span className="count">
      {data.approvals.length}
      {data.next_cursor && "+"}
      <span className="unseen"> pending</span>
    </span>
  );
}

export function TopBar() {
  const { pathname } = useLocation();
  const current = session.get();
  const markCurrent = (isCurrent: boolean) => (isCurrent ? "page" : undefined);
  return (
    <header id="bar">
      <link rel="icon" href={iconUrl} />
      <button
        type="button"
        className="skip"
        onClick={() => document.getElementById("main")?.focus()}
      >
        Skip to content
      </button>
      <Link className="brand" to="/" aria-label="turnlog">
        <img src={iconUrl} alt="" />
        <span>turnlog</span>
      </Link>
      {current && (
        <>
          <nav aria-label="Main">
            <Link
              to="/"
              aria-current={markCurrent(pathname === "/" || pathname.startsWith("/agents/"))}
            >
              Agents
            </Link>
            {canDebug() && (
              <>
                <Link to="/inbox" aria-current={markCurrent(pathname === "/inbox")}>
                  Inbox
                  <PendingApprovalCount />
                </Link>
                <Link to={ARRIVALS_PATH} aria-current={markCurrent(pathname === ARRIVALS_PATH)}>
                  Arrivals
                </Link>
                <Link
                  to={canManage() ? "/admin/keys" : "/admin/destinations"}
                  aria-current={markCurrent(
                    pathname.startsWith("/admin/") && pathname !== ARRIVALS_PATH,
                  )}
                >
                  Admin
                </Link>
              </>
            )}
          </nav>
          <span className="who">{`${current.tenant} · ${current.role}`}</span>
          <button type="button" className="quiet" onClick={() => endSession()}>
            Sign out
          </button>
        </>
      )}
    </header>
  );
}
