import { QueryClientProvider, useQuery } from "@tanstack/react-query";
import { BrowserRouter, Link, Navigate, Route, Routes, useLocation } from "react-router";
import { queryClient } from "@/api/queries";
import { ErrorBoundary } from "@/components/ErrorBoundary";
import { Empty, QueryView } from "@/components/Feedback";
import { Page } from "@/components/Page";
import { Toasts } from "@/components/Toasts";
import { ConnectionBanner } from "./ConnectionBanner";
import { rootUrl } from "./config";
import { buildPageQuery, type PageRoute, ROUTES } from "./routes";
import { canManage, session } from "./session";
import { TopBar } from "./TopBar";

function LazyPage({ module }: { module: string }) {
  const { pathname } = useLocation();
  const query = useQuery(buildPageQuery(module));
  // The key discards the state of one agent or conversation when the path names another.
  return (
    <ErrorBoundary key={pathname}>
      <QueryView query={query}>{(page) => <page.default />}</QueryView>
    </ErrorBoundary>
  );
}

function ForbiddenRedirect({ route }: { route: PageRoute }) {
  const { pathname } = useLocation();
  const role = session.get()?.role;
  const roles = route.canOpen === canManage ? "owners and admins" : "owners, admins and developers";
  const notice = route.path.endsWith("/debug")
    ? `The debug view is for ${roles}. Your role is ${role}, so this is the transcript.`
    : `That page is for ${roles}. Your role is ${role}.`;
  const hasParentPage = /\/(debug|overview)$/.test(route.path);
  const target = hasParentPage ? pathname.replace(/\/\w+$/, "") : "/";
  return <Navigate to={target} state={{ notice }} replace />;
}

function PageRoutes() {
  const notFound = (
    <Page name="not-found" title="No such page">
      <Empty title="No such page">
        <Link to="/">Go to the agents</Link>
      </Empty>
    </Page>
  );
  return (
    <Routes>
      {ROUTES.map((route) => (
        <Route
          key={route.path}
          path={route.path}
          element={
            route.canOpen?.() === false ? (
              <ForbiddenRedirect route={route} />
            ) : (
              <LazyPage module={route.module} />
            )
          }
        />
      ))}
      <Route path="/admin" element={<Navigate to="/admin/keys" replace />} />
      <Route path="*" element={notFound} />
    </Routes>
  );
}

export function App() {
  const credential = session.useValue()?.credential;
  return (
    <QueryClientProvider client={queryClient}>
      <BrowserRouter key={credential} basename={rootUrl.pathname} useTransitions={false}>
        <TopBar />
        <main id="main" tabIndex={-1}>
          <ConnectionBanner />
          {credential ? <PageRoutes /> : <LazyPage module="sign-in/SignInPage" />}
        </main>
        <Toasts />
      </BrowserRouter>
    </QueryClientProvider>
  );
}
