import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

const SERVER_URL = process.env.TURNLOG_URL ?? "http://127.0.0.1:4318";
const SHARED_MODULES =
  /src\/(api|components|lib|features\/(approvals|conversations|turns))\/|NoWebhook/;

export default defineConfig({
  plugins: [react()],
  resolve: { tsconfigPaths: true },
  // The path prefix of a stage or a proxy is unknown at build time.
  base: "./",
  build: {
    outDir: "../layers/core/turnlog/static",
    emptyOutDir: true,
    assetsDir: "",
    manifest: "manifest.json",
    license: { fileName: "licenses.md" },
    // `src/app/chunks.ts` preloads modules, within the limit on concurrent requests.
    modulePreload: false,
    cssCodeSplit: false,
    rolldownOptions: {
      input: "src/main.tsx",
      output: {
        codeSplitting: {
          groups: [
            { name: "app", tags: ["$initial"] },
            // Each file costs a request, and then a cache read, before its page can render.
            { name: "shared", test: SHARED_MODULES, minShareCount: 2 },
          ],
        },
      },
    },
  },
  server: {
    // Pages and API routes share paths. Only a navigation accepts HTML.
    proxy: {
      "^/(?!@|src/|node_modules/)": {
        target: SERVER_URL,
        bypass: (request) => (request.headers.accept?.includes("text/html") ? "/index.html" : null),
      },
    },
  },
});
