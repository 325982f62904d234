// Inlined in the shell, because on AWS any request can be throttled, and a browser never retries a
// failed module. Each file is put in the HTTP cache before it is used.

const RETRY_DELAY_MS = 500;

/** @type {{ root: string, isRootPage: boolean, files: string[] }} */
const { root, isRootPage, files } = JSON.parse(
  document.getElementById("config")?.textContent ?? "",
);

/** @param {string} url */
async function cacheFile(url) {
  for (;;) {
    const response = await fetch(url).catch(() => null);
    if (response?.ok) return response.arrayBuffer();
    document.getElementById("root")?.replaceChildren("turnlog is busy or unreachable. Retrying…");
    await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS * (1 + Math.random())));
  }
}

if (isRootPage && !location.pathname.endsWith("/")) {
  // At `/Prod`, with no trailing slash, `./` resolves to the parent.
  location.pathname += "/";
} else {
  const urls = files.map((file) => new URL(`${root}static/${file}`, location.href).href);
  Promise.all(urls.map(cacheFile)).then(() => {
    const [stylesheet, entry] = urls;
    const link = Object.assign(document.createElement("link"), {
      rel: "stylesheet",
      href: stylesheet,
    });
    link.onload = link.onerror = () => import(entry);
    document.head.append(link);
  });
}
