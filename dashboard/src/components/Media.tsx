// Images and audio that are embedded in a trace. Nothing is loaded from another host.

import { useState } from "react";
import type { Schemas } from "@/api/client";
import { ExternalLink } from "./Values";

/** In an `<img>`, an SVG runs no script and loads nothing. */
export function TraceImage({ src, alt }: { src: string; alt?: string }) {
  const [isBroken, setIsBroken] = useState(false);
  const [isEnlarged, setIsEnlarged] = useState(false);
  if (isBroken) {
    return (
      <span className="notice warn broken">
        This image is broken, or was truncated in the trace.
      </span>
    );
  }
  return (
    <button
      type="button"
      className="picture"
      aria-pressed={isEnlarged}
      title="Enlarge"
      onClick={() => setIsEnlarged(!isEnlarged)}
    >
      <img src={src} alt={alt || "Image from the trace"} onError={() => setIsBroken(true)} />
    </button>
  );
}

function TraceAudio({ src }: { src: string }) {
  const [isBroken, setIsBroken] = useState(false);
  if (isBroken) {
    return (
      <span className="notice warn broken">
        This audio is broken, or in a format that the browser cannot play.
      </span>
    );
  }
  return (
    // biome-ignore lint/a11y/useMediaCaption: a trace carries no captions
    <audio controls src={src} aria-label="Audio from the trace" onError={() => setIsBroken(true)} />
  );
}

function MediaItem({ kind, url }: Schemas["Media"]) {
  if (url.startsWith("data:")) {
    return kind === "image" ? <TraceImage src={url} /> : <TraceAudio src={url} />;
  }
  return (
    <p className="hint">
      The {kind} is not in the trace, and is not loaded:{" "}
      <ExternalLink href={url} fallback={url}>
        {url}
      </ExternalLink>
    </p>
  );
}

export function MediaList({ items }: { items: Schemas["Media"][] }) {
  if (!items.length) return null;
  return (
    <div className="media">
      {items.map((item, index) => (
        <MediaItem key={index} {...item} />
      ))}
    </div>
  );
}
