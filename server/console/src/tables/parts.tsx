// The parts of a table's page that each show one statement's answer.

import type { ComponentChildren } from "preact";
import type { Table } from "../api/catalog";
import { quotedTable } from "../api/names";
import type { Result } from "../api/result";
import { Grid } from "../grid/Grid";
import { useSorted } from "../grid/sorting";
import { firstRows } from "../query/starters";
import { useServices } from "../shell/services";
import { CopyButton } from "../ui/CopyButton";
import { counted } from "../ui/format";
import { useLoaded } from "../ui/loading";
import { Empty, ErrorNote, Waiting } from "../ui/notes";

const FILES = `SELECT regexp_replace(path, '^.*/', '') AS file, rows, bytes, deleted_rows, registered,
  sort_by, first_version, last_version, path
  FROM system.files WHERE table_name = $1 ORDER BY last_version DESC, path`;

interface Props {
  table: Table;
}

export function Preview({ table }: Props) {
  return (
    <Answer
      table={table}
      sql={firstRows(table)}
      show={(result) => <Rows result={result} key={result} />}
    />
  );
}

export function Files({ table }: Props) {
  const show = (result: Result) =>
    result.rows.length ? (
      <Rows result={result} key={result} />
    ) : (
      <Empty>The table has no files yet. CHECKPOINT writes fresh rows to one.</Empty>
    );
  return <Answer table={table} sql={FILES} params={[table.name]} show={show} />;
}

export function Definition({ table }: Props) {
  const sql = `SHOW CREATE ${table.type === "table" ? "TABLE" : "VIEW"} ${quotedTable(table)}`;
  const show = ({ rows: [[text]] }: Result) => (
    <div class="scroll definition">
      <pre class="spacer">{text}</pre>
      <CopyButton label="Copy the definition" text={() => text!} />
    </div>
  );
  return <Answer table={table} sql={sql} show={show} />;
}

function Answer({
  table,
  sql,
  params,
  show,
}: Props & { sql: string; params?: string[]; show: (result: Result) => ComponentChildren }) {
  const { client } = useServices();
  const { value, error } = useLoaded((signal) => client.ask(sql, { params, signal }), [table]);
  if (error) return <ErrorNote error={error} />;
  return value ? <>{show(value)}</> : <Waiting />;
}

function Rows({ result }: { result: Result }) {
  return (
    <>
      {result.cutBy && (
        <p class="notice">These are only the first {counted(result.rows.length, "row")}.</p>
      )}
      <Grid {...useSorted(result)} />
    </>
  );
}
