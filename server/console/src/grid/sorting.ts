// Sorts the rows that were fetched. Nulls come last either way.

import { useMemo, useState } from "preact/hooks";
import { toMillis, toNumber, type Column, type Result } from "../api/result";

export interface Order {
  column: number;
  isDescending: boolean;
}

/** A value, and a float that orders it unless it equals another's. */
interface Key {
  text: string;
  rough: number;
}

const compare = <T>(a: T, b: T) => (a < b ? -1 : a > b ? 1 : 0);

function roughly({ kind }: Column, text: string): number {
  const value = kind === "number" ? toNumber(text) : kind === "time" ? toMillis(text) : 0;
  return Number.isNaN(value) ? Infinity : value;
}

function exactly({ kind, type }: Column): (text: string) => bigint | string {
  // All of a column's decimals have as many places.
  if (kind === "number" && !type.includes("Float")) return (text) => BigInt(text.replace(".", ""));
  if (kind === "time") return (text) => (text.match(/\.(\d+)/)?.[1] ?? "").padEnd(9, "0");
  return kind === "number" ? (text) => (text === "NaN" ? text : "") : (text) => text;
}

function sorted(result: Result, { column: at, isDescending }: Order): Result {
  const column = result.columns[at];
  const [exact, sign] = [exactly(column), isDescending ? -1 : 1];
  const order = (a: Key, b: Key) =>
    a.text === b.text ? 0 : compare(a.rough, b.rough) || compare(exact(a.text), exact(b.text));
  const keyed = result.rows
    .filter((row) => row[at] !== null)
    .map((row) => ({ row, text: row[at]!, rough: roughly(column, row[at]!) }));
  const rows = keyed.sort((a, b) => sign * order(a, b)).map(({ row }) => row);
  return { ...result, rows: rows.concat(result.rows.filter((row) => row[at] === null)) };
}

export interface Sorted {
  result: Result;
  order?: Order;
  /** Goes from ascending to descending, and then back to the query's own order. */
  onSort: (column: number) => void;
}

export function useSorted(result: Result): Sorted {
  const [chosen, choose] = useState<Order & { of: Result }>();
  const order = chosen?.of === result ? chosen : undefined;
  function onSort(column: number) {
    if (order?.column !== column) choose({ of: result, column, isDescending: false });
    else choose(order.isDescending ? undefined : { ...order, isDescending: true });
  }
  return {
    result: useMemo(() => (order ? sorted(result, order) : result), [result, order]),
    order,
    onSort,
  };
}
