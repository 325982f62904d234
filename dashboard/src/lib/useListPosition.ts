// The scroll position in a list, stored in the history entry so that Back restores it.

import { useEffectEvent, useLayoutEffect, useRef } from "react";

interface ListPosition {
  pageCount: number;
  scrollY: number;
  /** The link that was followed, and its offset from the top of the viewport. */
  link?: { href: string; top: number };
}

/** The result of `useApi` or `usePagedApi`. */
interface ListQuery {
  data: unknown;
  isFetching: boolean;
  isError: boolean;
  hasNextPage?: boolean;
  fetchNextPage?: () => unknown;
}

/**
 * Returns a ref for the element that contains the list. On Back, reloads as many pages of `query`
 * as were loaded, then restores the scroll position and focuses the link that was followed.
 */
export function useListPosition<T extends HTMLElement = HTMLDivElement>(query: ListQuery) {
  const ref = useRef<T>(null);
  const pendingPosition = useRef<ListPosition | undefined>(history.state?.listPosition);
  const pageCount = (query.data as { pages?: unknown[] } | undefined)?.pages?.length ?? 0;

  useLayoutEffect(() => {
    const position = pendingPosition.current;
    if (!position || !ref.current || query.data === undefined) return;
    const link = [...ref.current.querySelectorAll("a")].find(
      ({ href }) => href === position.link?.href,
    );
    // New items can push the link onto the next page.
    const requiredPageCount = position.pageCount + (position.link && !link ? 1 : 0);
    if (pageCount < requiredPageCount && query.hasNextPage && !query.isError) {
      if (!query.isFetching) query.fetchNextPage?.();
      return;
    }
    if (link && position.link) {
      scrollBy(0, link.getBoundingClientRect().top - position.link.top);
      link.focus({ preventScroll: true });
    } else {
      scrollTo(0, position.scrollY);
    }
    // Cached pages render first, and their refetch can move the link.
    if (!query.isFetching) pendingPosition.current = undefined;
  });

  const savePosition = useEffectEvent(({ target }: Event) => {
    if (!ref.current || pendingPosition.current) return;
    const link = target instanceof Element && ref.current.contains(target) && target.closest("a");
    const listPosition: ListPosition = { pageCount, scrollY };
    if (link) listPosition.link = { href: link.href, top: link.getBoundingClientRect().top };
    history.replaceState({ ...history.state, listPosition }, "");
  });

  useLayoutEffect(() => {
    const listeners = new AbortController();
    // The capture phase precedes the router's navigation.
    const options = { signal: listeners.signal, capture: true, passive: true };
    const cancelRestore = () => {
      pendingPosition.current = undefined;
    };
    for (const name of ["wheel", "keydown", "pointerdown"]) {
      document.addEventListener(name, cancelRestore, options);
    }
    for (const name of ["click", "scrollend"]) {
      document.addEventListener(name, (event) => savePosition(event), options);
    }
    return () => listeners.abort();
  }, []);

  return ref;
}
