/** What the server writes into the shell. See `api/routes/dashboard.py`. */
interface Config {
  /** The dashboard's root, relative to the URL at which the shell was loaded. */
  root: string;
  /** Set on AWS, where each request occupies a Lambda function. */
  maxConcurrentRequests?: number | null;
  /** For each lazily loaded source module, the built files that it needs. */
  chunks: Record<string, string[]>;
}

export const config: Config = JSON.parse(document.getElementById("config")?.textContent ?? "");

/** The absolute URL of the dashboard and the API, with a trailing slash. */
export const rootUrl = new URL(config.root, location.href);
