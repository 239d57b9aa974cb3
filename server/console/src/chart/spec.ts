// What to draw, and the first guess at it.

import { toNumber, type Kind, type Result } from "../api/result";

export type Shape = "line" | "bar" | "scatter";

/** Columns go by their positions. */
export interface ChartSpec {
  /** The columns for which it was chosen. */
  signature: string;
  shape: Shape;
  x: number;
  ys: number[];
  /** Each of this column's values gets a series. */
  split?: number;
}

export const SERIES_MAX = 10;

export function signatureOf({ columns }: Result): string {
  return JSON.stringify(columns.map(({ name, kind }) => [name, kind]));
}

export function positionsOf({ columns }: Result, kind: Kind): number[] {
  return columns.flatMap((column, at) => (column.kind === kind ? [at] : []));
}

/** The result must have a column of numbers. */
export function guess(result: Result): ChartSpec {
  const { columns, rows } = result;
  const [numbers, times, texts] = (["number", "time", "text"] as const).map((kind) =>
    positionsOf(result, kind),
  );
  const distinct = (at: number) => new Set(rows.map((row) => row[at])).size;
  const isId = (at: number) => /(^|_)id$/i.test(columns[at].name);
  // A query's first column is usually what it groups by.
  const leads = numbers[0] === 0 && numbers.length > 1 && !isId(0);
  const x = times[0] ?? (leads ? 0 : (texts[0] ?? numbers[0]));
  const others = numbers.filter((at) => at !== x);
  const y = others.find((at) => !isId(at)) ?? others[0] ?? x;
  const rises = () =>
    rows.every((row, at) => !at || toNumber(row[x] ?? "NaN") >= toNumber(rows[at - 1][x] ?? "NaN"));
  const { kind } = columns[x];
  const isCategory = rows.length === 1 || kind === "text" || isId(x);
  const shape = isCategory ? "bar" : kind === "time" || rises() ? "line" : "scatter";
  const hasGroups = shape === "scatter" || distinct(x) < rows.length;
  const split = texts.find((at) => hasGroups && at !== x && distinct(at) <= 2 * SERIES_MAX);
  return { signature: signatureOf(result), shape, x, ys: [y], split };
}
