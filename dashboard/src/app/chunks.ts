import { hasStatus } from "@/api/errors";
import { fetchQueued } from "@/api/transport";
import { config, rootUrl } from "./config";

const cachedFiles = new Map<string, Promise<unknown>>();

function cacheFile(file: string): Promise<unknown> {
  const download =
    cachedFiles.get(file) ??
    fetchQueued(new Request(new URL(`static/${file}`, rootUrl))).then(
      (response) => response.arrayBuffer(),
      (error) => {
        cachedFiles.delete(file);
        // The server was upgraded since this tab loaded its shell.
        if (hasStatus(error, 404)) location.reload();
        throw error;
      },
    );
  cachedFiles.set(file, download);
  return download;
}

/**
 * Runs `importModule`, the dynamic import of `src/SOURCE_PATH`, once its files are in the HTTP
 * cache. A bare `import()` would bypass the concurrency limit, and never recovers from a failure.
 */
export async function loadChunk<T>(sourcePath: string, importModule: () => Promise<T>): Promise<T> {
  await Promise.all((config.chunks[`src/${sourcePath}`] ?? []).map(cacheFile));
  return importModule();
}
