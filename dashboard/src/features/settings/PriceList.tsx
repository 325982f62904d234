import { type ComponentProps, type CSSProperties, useState } from "react";
import { SubmitButton, useFieldError } from "@/components/Form";
import { Icon } from "@/components/Icon";
import type { Fields } from "./mergePatch";
import { buildRow, getRowName, type PriceRow, type PriceTable } from "./priceRows";

function Cell(props: ComponentProps<"input">) {
  return (
    <input
      autoComplete="off"
      spellCheck={false}
      {...useFieldError(props.name).errorProps}
      {...props}
    />
  );
}

function CellError({ name }: { name: string }) {
  return useFieldError(name).errorElement;
}

interface PriceListProps {
  table: PriceTable;
  rows: PriceRow[];
  saved: Fields;
  onChange: (rows: PriceRow[]) => void;
  /** The row whose first price gets the focus. */
  suggestedName?: string | null;
  isDisabled?: (name: string, field: string) => boolean;
}

export function PriceList({
  table,
  rows,
  saved,
  onChange,
  suggestedName,
  isDisabled,
}: PriceListProps) {
  const [addedIndex, setAddedIndex] = useState<number>();
  const noun = table.noun.toLowerCase();

  function renderRow(row: PriceRow, index: number) {
    // The server names a field by this path, and the form finds the control by its name.
    const path = `${table.field}.${getRowName(row, saved)}`;
    const setCell = (field: string, value: string | boolean) =>
      onChange(rows.with(index, { ...row, cells: { ...row.cells, [field]: value } }));
    return (
      <div className="entry" key={index}>
        <Cell
          name={path}
          aria-label={`${table.noun} name`}
          placeholder={`${table.noun} name`}
          value={row.name}
          autoFocus={index === addedIndex}
          onChange={(event) => onChange(rows.with(index, { ...row, name: event.target.value }))}
        />
        {table.columns.map(({ field, label, isCheckbox }, columnIndex) =>
          isCheckbox ? (
            <Cell
              key={field}
              type="checkbox"
              name={`${path}.${field}`}
              aria-label={label}
              checked={Boolean(row.cells[field])}
              disabled={!row.cells[field] && isDisabled?.(row.name, field)}
              onChange={(event) => setCell(field, event.target.checked)}
            />
          ) : (
            <Cell
              key={field}
              inputMode="decimal"
              name={`${path}.${field}`}
              aria-label={label}
              value={String(row.cells[field])}
              autoFocus={columnIndex === 0 && row.name === suggestedName}
              onChange={(event) => setCell(field, event.target.value)}
            />
          ),
        )}
        <button
          type="button"
          className="quiet square"
          aria-label={`Remove this ${noun}`}
          onClick={() => onChange(rows.toSpliced(index, 1))}
        >
          <Icon name="close" />
        </button>
        {[path, ...table.columns.map(({ field }) => `${path}.${field}`)].map((name) => (
          <CellError key={name} name={name} />
        ))}
      </div>
    );
  }

  function addRow() {
    setAddedIndex(rows.length);
    onChange([...rows, buildRow(table)]);
  }

  return (
    <div className="stack">
      <div className="entries" style={{ "--columns": table.columns.length } as CSSProperties}>
        <div className="entry headings" aria-hidden="true">
          <span>{table.noun}</span>
          {table.columns.map(({ label }) => (
            <span key={label}>{label}</span>
          ))}
        </div>
        <div>{rows.map(renderRow)}</div>
      </div>
      <div className="actions">
        <SubmitButton>{`Save ${table.field}`}</SubmitButton>
        <button type="button" onClick={addRow}>{`Add a ${noun}`}</button>
      </div>
    </div>
  );
}
