import "./styles/index.css";
import { createRoot } from "react-dom/client";
import { App } from "./app/App";
import { preloadPage } from "./app/preloadPage";
import { signInFromUrl } from "./features/sign-in/signIn";

// Opening a sign-in link for the current page changes only the fragment.
addEventListener("hashchange", signInFromUrl);
signInFromUrl().then(() => {
  // The page itself reports a path that cannot be decoded.
  try {
    preloadPage();
  } catch (error) {
    if (!(error instanceof URIError)) throw error;
  }
  createRoot(document.getElementById("root") as HTMLElement).render(<App />);
});
