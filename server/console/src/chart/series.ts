// Turns rows into the series that a spec asks for.

import { toMillis, toNumber, type Cell, type Result, type Row } from "../api/result";
import { counted, visible, whole } from "../ui/format";
import type { Drawing } from "./drawing";
import { SERIES_MAX, type ChartSpec } from "./spec";

const CATEGORIES_MAX = 500;
const LABEL_LENGTH_MAX = 80;

const label = (cell: Cell) =>
  cell === null ? "NULL" : visible(cell.slice(0, LABEL_LENGTH_MAX)) || "(empty)";
const valueOf = (cell: Cell) => (cell === null ? NaN : toNumber(cell));

/** `notes` say whatever was left out or added up. */
export function drawingOf(result: Result, spec: ChartSpec): { drawing: Drawing; notes: string[] } {
  const { columns } = result;
  const { shape, x, ys, split } = spec;
  const notes = new Set<string>();
  const { kind } = columns[x];
  const axis = shape === "bar" || (kind !== "time" && kind !== "number") ? "category" : kind;
  const groups = split === undefined ? [null] : largestGroups(result.rows, split, ys, notes);
  const rows = result.rows.filter((row) => split === undefined || groups.includes(row[split]));
  const points = axis === "category" ? byCategory(rows, x, notes) : byValue(rows, x, axis, notes);

  const series = groups.flatMap((group) =>
    ys.map((y) => {
      const parts = [
        split !== undefined && label(group),
        (split === undefined || ys.length > 1) && label(columns[y].name),
      ];
      return {
        name: parts.filter(Boolean).join(" · "),
        values: [] as (number | null | undefined)[],
      };
    }),
  );
  const [xs, labels]: [number[], string[]] = [[], []];
  for (const { position, row } of points) {
    if (shape === "scatter" || xs.at(-1) !== position) {
      xs.push(position);
      labels.push(
        kind === "time" ? label(row[x]).replace(/T(\d\d:\d\d)(:00(?!\.))?/, " $1") : label(row[x]),
      );
      for (const { values } of series) values.push(undefined);
    }
    const first = (split === undefined ? 0 : groups.indexOf(row[split])) * ys.length;
    ys.forEach((y, offset) => {
      const [{ values }, at, value] = [series[first + offset], xs.length - 1, valueOf(row[y])];
      if (!Number.isFinite(value)) return void (values[at] ??= null);
      if (values[at] != null) notes.add(`Rows with the same ${label(columns[x].name)} are summed.`);
      values[at] = (values[at] ?? 0) + value;
    });
  }
  return { drawing: { shape, axis, xs, labels, series }, notes: [...notes] };
}

function largestGroups(rows: Row[], split: number, ys: number[], notes: Set<string>): Cell[] {
  const totals = new Map<Cell, number>();
  for (const row of rows) {
    totals.set(
      row[split],
      (totals.get(row[split]) ?? 0) + (Math.abs(valueOf(row[ys[0]] ?? null)) || 0),
    );
  }
  const most = Math.max(Math.floor(SERIES_MAX / Math.max(ys.length, 1)), 1);
  if (totals.size > most)
    notes.add(`The largest ${most} of ${whole(totals.size)} series are drawn.`);
  return [...totals]
    .sort((a, b) => b[1] - a[1])
    .slice(0, most)
    .map(([group]) => group);
}

/** Categories keep the order of their first rows. */
function byCategory(rows: Row[], x: number, notes: Set<string>) {
  const positions = new Map([...new Set(rows.map((row) => row[x]))].map((cell, at) => [cell, at]));
  if (positions.size > CATEGORIES_MAX) {
    notes.add(`The first ${CATEGORIES_MAX} of ${whole(positions.size)} categories are drawn.`);
  }
  const points = rows.map((row) => ({ row, position: positions.get(row[x])! }));
  return points
    .filter(({ position }) => position < CATEGORIES_MAX)
    .sort((a, b) => a.position - b.position);
}

function byValue(rows: Row[], x: number, axis: "time" | "number", notes: Set<string>) {
  // The axis shows the clock of the first row's zone.
  const first = rows.find((row) => row[x])?.[x] ?? "";
  const offset =
    axis === "time" ? toMillis(first.replace(/(?<=T.*)[+-][\d:]+$/, "")) - toMillis(first) || 0 : 0;
  const place = (cell: Cell) =>
    axis === "time" ? (toMillis(cell ?? "") + offset) / 1e3 : valueOf(cell);
  const points = rows
    .map((row) => ({ row, position: place(row[x]) }))
    .filter(({ position }) => Number.isFinite(position));
  if (points.length < rows.length)
    notes.add(`Left out for having no X: ${counted(rows.length - points.length, "row")}.`);
  return points.sort((a, b) => a.position - b.position);
}
