// A table's columns, and the encodings in which the server holds them.

import type { Table } from "../api/catalog";
import type { Column, Fields } from "../api/result";
import { useServices } from "../shell/services";
import { bytes, counted, visible, whole } from "../ui/format";
import { List, type ListColumn } from "../ui/List";
import { useLoaded } from "../ui/loading";
import { ErrorNote } from "../ui/notes";

const ENCODINGS = `SELECT column_name, encoding, sum(rows) AS rows, sum(bytes) AS bytes
  FROM system.encodings WHERE table_name = $1 GROUP BY 1, 2 ORDER BY 3 DESC`;

export function Columns({ table }: { table: Table }) {
  const { client } = useServices();
  const isStored = table.type === "table";
  const { value = [], error } = useLoaded(
    async (signal) => (isStored ? client.list(ENCODINGS, { params: [table.name], signal }) : []),
    [table],
  );
  const held = (column: Column) => value.filter((it) => it.column_name === column.name);
  const total = (column: Column, of: string) =>
    held(column).reduce((sum, it) => sum + Number(it[of]), 0);
  const ifHeld = (show: (column: Column) => string) => (column: Column) =>
    total(column, "rows") > 0 && show(column);
  const columns: ListColumn<Column>[] = [
    ["Name", ({ name }) => <b>{visible(name)}</b>],
    ["Type", ({ type }) => <code>{type}</code>, isStored ? undefined : "wide"],
  ];
  if (isStored) {
    columns.push(
      [
        "Encodings in memory",
        (column) => <Encodings held={held(column)} rows={total(column, "rows")} />,
        "wide",
      ],
      ["Rows held", ifHeld((it) => whole(total(it, "rows"))), "number"],
      ["Size", ifHeld((it) => bytes(total(it, "bytes"))), "number"],
      [
        "Bits a row",
        ifHeld((it) => ((8 * total(it, "bytes")) / total(it, "rows")).toFixed(1)),
        "number",
      ],
    );
  }
  return (
    <>
      {error && <ErrorNote error={error} />}
      <List items={table.columns} columns={columns} />
      {isStored && (
        <p class="footnote">
          Fresh rows are in memory. A file's column is encoded and kept there once two queries have
          read it.
        </p>
      )}
    </>
  );
}

function Encodings({ held, rows }: { held: Fields[]; rows: number }) {
  if (!rows) return <span class="muted">None</span>;
  return (
    <span class="encodings">
      {held.map((it) => (
        <span
          class={it.encoding === "plain" ? "badge" : "badge busy"}
          title={counted(Number(it.rows), "row")}
        >
          {it.encoding}
          {held.length > 1 && ` · ${Math.round((100 * Number(it.rows)) / rows) || "<1"}%`}
        </span>
      ))}
    </span>
  );
}
