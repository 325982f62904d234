import type { InfiniteData, UseInfiniteQueryResult } from "@tanstack/react-query";
import { type Key, type ReactNode, useEffect } from "react";
import { ActionButton } from "./Buttons";
import { Loading, QueryView } from "./Feedback";

export interface Column<T> {
  heading: string;
  render: (item: T) => ReactNode;
  className?: string;
  /** Shows the heading to screen readers only. */
  isHeadingHidden?: boolean;
}

interface TableProps<T> {
  columns: Column<T>[];
  items: readonly T[];
  getKey: (item: T, index: number) => Key;
}

export function Table<T>({ columns, items, getKey }: TableProps<T>) {
  return (
    <div className="panel table">
      <table>
        <thead>
          <tr>
            {columns.map(({ heading, className, isHeadingHidden }) => (
              <th key={heading} scope="col" className={className}>
                {isHeadingHidden ? <span className="unseen">{heading}</span> : heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {items.map((item, index) => (
            <tr key={getKey(item, index)}>
              {columns.map(({ heading, className, render }) => (
                <td key={heading} className={className}>
                  {render(item)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

interface PagedListProps<Page, T> {
  query: UseInfiniteQueryResult<InfiniteData<Page>>;
  getItems: (page: Page) => T[];
  empty: ReactNode;
  children: (items: T[]) => ReactNode;
}

/** Renders the pages that `query` has loaded, and "Load more" while the server has another. */
export function PagedList<Page, T>({ query, getItems, empty, children }: PagedListProps<Page, T>) {
  const { data, hasNextPage, isFetching, isError, fetchNextPage } = query;
  // A filtered list can return an empty page that has a cursor.
  const isSkipping =
    hasNextPage && !isError && !!data && !getItems(data.pages.at(-1) as Page).length;
  useEffect(() => {
    if (isSkipping && !isFetching) fetchNextPage();
  });
  return (
    <QueryView query={query}>
      {({ pages }) => {
        const items = pages.flatMap(getItems);
        if (!items.length && !hasNextPage) return empty;
        return (
          <div>
            {items.length > 0 && children(items)}
            {hasNextPage && (
              <div className="more">
                {isSkipping ? (
                  <Loading />
                ) : (
                  <ActionButton onAction={() => fetchNextPage({ throwOnError: true })}>
                    Load more
                  </ActionButton>
                )}
              </div>
            )}
          </div>
        );
      }}
    </QueryView>
  );
}
