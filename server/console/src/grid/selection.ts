// A rectangle of cells, from where it was begun to where the cursor is.

import type { Result } from "../api/result";
import { delimited } from "./export";

export interface Place {
  row: number;
  column: number;
}

export interface Selection {
  anchor: Place;
  head: Place;
}

const PAGE_ROWS = 20;
const MOVES: Record<string, [rows: number, columns: number]> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  PageUp: [-PAGE_ROWS, 0],
  PageDown: [PAGE_ROWS, 0],
  Home: [-Infinity, 0],
  End: [Infinity, 0],
};

function range({ anchor, head }: Selection, axis: keyof Place): [from: number, to: number] {
  return [Math.min(anchor[axis], head[axis]), Math.max(anchor[axis], head[axis]) + 1];
}

export function contains(selection: Selection, place: Place): boolean {
  return (["row", "column"] as const).every((axis) => {
    const [from, to] = range(selection, axis);
    return from <= place[axis] && place[axis] < to;
  });
}

export function everything({ rows, columns }: Result): Selection {
  return {
    anchor: { row: rows.length - 1, column: columns.length - 1 },
    head: { row: 0, column: 0 },
  };
}

/** Where a key takes the cursor, if it is one that moves it. */
export function moved(
  { row, column }: Place,
  key: string,
  { rows, columns }: Result,
): Place | undefined {
  const within = (at: number, { length }: unknown[]) => Math.max(Math.min(at, length - 1), 0);
  const move = MOVES[key];
  return move && { row: within(row + move[0], rows), column: within(column + move[1], columns) };
}

/** One cell is copied as it is, and several as a spreadsheet takes them. */
export function textOf(selection: Selection, result: Result): string {
  const across = range(selection, "column");
  const rows = result.rows.slice(...range(selection, "row")).map((row) => row.slice(...across));
  const columns = result.columns.slice(...across);
  return rows.length * columns.length === 1
    ? (rows[0][0] ?? "")
    : delimited({ columns, rows }, "\t", false);
}
