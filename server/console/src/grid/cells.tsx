// How a value looks, and how wide its column starts.

import { X } from "lucide-preact";
import type { Cell, Column, Kind, Result } from "../api/result";
import { CopyButton } from "../ui/CopyButton";
import { counted, visible } from "../ui/format";
import { IconButton } from "../ui/IconButton";

const CELL_LENGTH_MAX = 300;
const INSPECTED_LENGTH_MAX = 100_000;
const SAMPLED_ROWS = 200;
const CHARACTER_WIDTH = 7.3;
const PADDING = 24;
const TEXT_WIDTH_MAX = 440;

function shown(cell: string, kind: Kind): string {
  if (kind === "number") return cell;
  if (kind === "time") return cell.replace(/(?<=\d)T/, " ");
  return visible(cell.slice(0, CELL_LENGTH_MAX)) + (cell.length > CELL_LENGTH_MAX ? "…" : "");
}

export function Value({ cell, column }: { cell: Cell; column: Column }) {
  return cell === null ? <span class="null">NULL</span> : <>{shown(cell, column.kind)}</>;
}

/** A number always has room for all its digits. */
export function widthsOf({ columns, rows }: Result): number[] {
  const fit = (length: number) => Math.ceil(length * CHARACTER_WIDTH) + PADDING;
  return columns.map(({ name, type, kind }, at) => {
    const seen = kind === "number" ? rows : rows.slice(0, SAMPLED_ROWS);
    const values = fit(
      seen.reduce((most, row) => Math.max(most, shown(row[at] ?? "NULL", kind).length), 0),
    );
    const heading = fit(Math.max(name.length + 3, Math.min(type.length, 16), 8));
    return Math.max(
      Math.min(Math.max(heading, values), TEXT_WIDTH_MAX),
      kind === "number" ? values : 0,
    );
  });
}

/** The whole of one value. */
export function Inspector({
  cell,
  column,
  onClose,
}: {
  cell: Cell;
  column: Column;
  onClose: () => void;
}) {
  return (
    <aside class="inspector" aria-label="Value">
      <div class="bar">
        <b class="clip spacer">{visible(column.name)}</b>
        <CopyButton label="Copy the value" text={() => cell ?? ""} />
        <IconButton Icon={X} label="Close the value" onClick={onClose} />
      </div>
      <pre class="scroll">
        {cell === null ? (
          <Value cell={cell} column={column} />
        ) : (
          cell.slice(0, INSPECTED_LENGTH_MAX)
        )}
        {cell && cell.length > INSPECTED_LENGTH_MAX && (
          <span class="muted">
            … and {counted(cell.length - INSPECTED_LENGTH_MAX, "more character")}
          </span>
        )}
      </pre>
    </aside>
  );
}
