import { Play, RefreshCw, Table2 } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import type { Table } from "../api/catalog";
import { firstRows } from "../query/starters";
import { link, route } from "../shell/route";
import { useServices } from "../shell/services";
import { visible } from "../ui/format";
import { IconButton } from "../ui/IconButton";
import { Empty } from "../ui/notes";
import { Tabs } from "../ui/Tabs";
import { Columns } from "./Columns";
import { Definition, Files, Preview } from "./parts";
import { Summary } from "./Summary";
import { TableLabel, TableList } from "./TableList";
import "./tables.css";

const PARTS = { Columns, Preview, Files, Definition };
type Part = keyof typeof PARTS;

export function TablesView() {
  const { catalog } = useServices();
  useEffect(() => void catalog.refresh(), []);
  const [, schema, name] = route.value;
  const tables = catalog.tables.value;
  const shown = tables?.find((it) =>
    name === undefined ? it.schema === "public" : it.schema === schema && it.name === name,
  );
  const entry = (table: Table) => (
    <a
      class="entry"
      href={link("tables", table.schema, table.name)}
      aria-current={table === shown ? "page" : undefined}
    >
      <TableLabel table={table} />
    </a>
  );
  return (
    <main class="row tables">
      <aside class="side">
        <TableList entry={entry} />
      </aside>
      {shown ? (
        <TablePage table={shown} key={`${shown.schema}.${shown.name}`} />
      ) : (
        tables && (
          <Empty Icon={Table2}>
            {name === undefined
              ? "Choose a table."
              : "There is no such table, or you have no right to it."}
          </Empty>
        )
      )}
    </main>
  );
}

function TablePage({ table }: { table: Table }) {
  const { catalog, workspace } = useServices();
  const [part, setPart] = useState<Part>("Columns");
  const parts: Part[] = ["Columns", "Preview"];
  if (table.type === "table") parts.push("Files");
  if (table.schema === "public") parts.push("Definition");
  const Shown = PARTS[part];
  function query() {
    workspace.open(firstRows(table));
    void workspace.run("Rows");
  }
  return (
    <section class="column table-page" aria-label="Table">
      <header>
        <h1>{visible(table.name)}</h1>
        <span class="badge">{table.type}</span>
        <span class="spacer" />
        <IconButton Icon={RefreshCw} label="Refresh" onClick={() => catalog.refresh()} />
        <button onClick={query}>
          <Play /> Query
        </button>
      </header>
      <Summary table={table} />
      <div class="column card">
        <div class="bar">
          <Tabs label="Show" names={parts} chosen={part} onChoose={setPart} />
        </div>
        <Shown table={table} />
      </div>
    </section>
  );
}
