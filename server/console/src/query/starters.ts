// First queries, for a user who has yet to write one.

import type { Table } from "../api/catalog";
import { quoted, quotedTable } from "../api/names";
import type { Pane } from "./workspace";

export interface Starter {
  title: string;
  sql: string;
  pane: Pane;
}

export function firstRows(table: Table): string {
  return `SELECT * FROM ${quotedTable(table)} LIMIT 100`;
}

export function startersFor(table: Table): Starter[] {
  const starters: Starter[] = [{ title: "First rows", sql: firstRows(table), pane: "Rows" }];
  const count = (title: string, key: string, order: string) => {
    const sql = `SELECT ${key}, count(*) AS total\nFROM ${quotedTable(table)}\nGROUP BY 1\nORDER BY ${order}`;
    starters.push({ title, sql, pane: "Chart" });
  };
  const time = table.columns.find(({ type }) => type.startsWith("Timestamp"));
  const text = table.columns.find(({ type }) => type.includes("Utf8"));
  if (time) count("Rows by hour", `date_trunc('hour', ${quoted(time.name)}) AS hour`, "1");
  if (text) count(`Rows by ${text.name}`, quoted(text.name), "2 DESC\nLIMIT 20");
  return starters;
}
