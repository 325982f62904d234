// The editable rows of an agent's tools and models, and their conversion to and from settings.

import type { Fields } from "./mergePatch";

export interface PriceTable {
  field: "tools" | "models";
  noun: string;
  columns: { field: string; label: string; isCheckbox?: boolean }[];
}

export interface PriceRow {
  name: string;
  cells: Record<string, string | boolean>;
}

export const TOOL_TABLE: PriceTable = {
  field: "tools",
  noun: "Tool",
  columns: [
    { field: "price_cents", label: "Price per call (¢)" },
    { field: "requires_approval", label: "Needs approval", isCheckbox: true },
    { field: "safe_in_what_if", label: "Safe in what-if runs", isCheckbox: true },
  ],
};

export const MODEL_TABLE: PriceTable = {
  field: "models",
  noun: "Model",
  columns: [
    { field: "input_usd_per_mtok", label: "Input" },
    { field: "cached_input_usd_per_mtok", label: "Cached input" },
    { field: "output_usd_per_mtok", label: "Output" },
  ],
};

export function buildRow(table: PriceTable, name = "", values: Fields = {}): PriceRow {
  const cells = table.columns.map(({ field, isCheckbox }) => [
    field,
    isCheckbox ? Boolean(values[field]) : String(values[field] ?? ""),
  ]);
  return { name, cells: Object.fromEntries(cells) };
}

/** Returns a row for each `saved` entry and for `suggestedName`, or else one blank row. */
export function buildRows(
  table: PriceTable,
  saved: Record<string, Fields>,
  suggestedName?: string | null,
): PriceRow[] {
  const rows = Object.entries(saved).map(([name, values]) => buildRow(table, name, values));
  if (suggestedName && !Object.hasOwn(saved, suggestedName))
    rows.push(buildRow(table, suggestedName));
  return rows.length ? rows : [buildRow(table)];
}

/** Text that is not a number is sent as typed, so that the server's error names the field. */
function parseCell(cell: string | boolean) {
  if (typeof cell === "boolean") return cell;
  const text = cell.trim();
  if (text === "") return null;
  return Number.isFinite(Number(text)) ? Number(text) : text;
}

/** Trims the name of `row`, unless a `saved` entry has exactly that name. */
export const getRowName = (row: PriceRow, saved: Fields) =>
  Object.hasOwn(saved, row.name) ? row.name : row.name.trim();

export function parseRows(table: PriceTable, rows: PriceRow[], saved: Fields): Fields {
  const entries = new Map<string, Fields>();
  for (const row of rows) {
    const name = getRowName(row, saved);
    const values = Object.entries(row.cells).map(
      ([field, cell]) => [field, parseCell(cell)] as const,
    );
    if (!name && !values.some(([, value]) => value)) continue;
    if (!name) throw new Error(`Each ${table.noun.toLowerCase()} needs a name.`);
    if (entries.has(name)) throw new Error(`${name} is listed twice.`);
    entries.set(name, Object.fromEntries(values));
  }
  return Object.fromEntries(entries);
}
