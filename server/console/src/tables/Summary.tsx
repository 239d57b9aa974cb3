// A table's size and options, or how far a materialized view is filled.

import type { Table } from "../api/catalog";
import type { Fields } from "../api/result";
import { useServices } from "../shell/services";
import { Figures, type Figure } from "../ui/Figures";
import { bytes, counted, whole } from "../ui/format";
import { useLoaded } from "../ui/loading";
import { ErrorNote } from "../ui/notes";

const OPTIONS = ["sort_by", "partition_by", "time_column", "ttl", "key", "merge", "compact_after"];
const SOURCES: Record<string, string> = {
  table: "SELECT * FROM system.tables WHERE table_name = $1",
  "materialized view": "SELECT * FROM system.views WHERE view_name = $1",
};

export function Summary({ table }: { table: Table }) {
  const { client } = useServices();
  const sql = SOURCES[table.type];
  const { value, error } = useLoaded(
    async (signal) => (sql ? client.list(sql, { params: [table.name], signal }) : []),
    [table],
  );
  if (error) return <ErrorNote error={error} />;
  const fields = value?.[0];
  if (!fields) return null;
  const options = OPTIONS.filter((name) => fields[name]);
  const failure = fields.compact_error ?? fields.error;
  return (
    <>
      <Figures figures={figuresOf(table, fields)} />
      {options.length > 0 && (
        <dl class="options">
          {options.map((name) => (
            <div>
              <dt>{name}</dt>
              <dd>
                <code>{fields[name]}</code>
              </dd>
            </div>
          ))}
        </dl>
      )}
      {failure && <ErrorNote error={new Error(failure)} />}
    </>
  );
}

function figuresOf(table: Table, fields: Fields): Figure[] {
  const of = (name: string) => Number(fields[name]);
  const files: Figure = ["In files", bytes(of("file_bytes")), counted(of("files"), "file")];
  if (table.type !== "table") {
    const covered = `${whole(of("uncovered_rows"))} not yet`;
    return [
      ["Rows", whole(of("part_rows")), counted(of("parts"), "part")],
      files,
      ["Base rows covered", whole(of("covered_rows")), covered],
    ];
  }
  return [
    [
      fields.rows_counted === "rows" ? "Rows" : "Rows before merging",
      whole(of("rows")),
      counted(table.columns.length, "column"),
    ],
    files,
    ["Awaiting flush", bytes(of("memtable_bytes")), counted(of("memtable_rows"), "row")],
  ];
}
