import { ChevronRight, RefreshCw, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Table } from "../api/catalog";
import { quoted, quotedTable } from "../api/names";
import { useServices } from "../shell/services";
import { TableLabel, TableList } from "../tables/TableList";
import { moment, visible } from "../ui/format";
import { IconButton } from "../ui/IconButton";
import { Empty } from "../ui/notes";
import { Tabs } from "../ui/Tabs";
import { firstRows } from "./starters";

export function Sidebar() {
  const { catalog, workspace } = useServices();
  const [shown, setShown] = useState<"Schema" | "History">("Schema");
  return (
    <aside class="side">
      <div class="bar">
        <Tabs label="Sidebar" names={["Schema", "History"]} chosen={shown} onChoose={setShown} />
        <span class="spacer" />
        {shown === "Schema" ? (
          <IconButton
            Icon={RefreshCw}
            label="Refresh"
            onClick={() => catalog.refresh()}
            key="refresh"
          />
        ) : (
          <IconButton
            Icon={Trash2}
            label="Clear the history"
            onClick={() => workspace.history.clear()}
            key="clear"
          />
        )}
      </div>
      {shown === "Schema" ? <TableList entry={(table) => <Branch table={table} />} /> : <Entries />}
    </aside>
  );
}

function Branch({ table }: { table: Table }) {
  const { workspace } = useServices();
  const [isOpen, setOpen] = useState(false);
  const insert = (text: string) => workspace.current.value.editor.insert(text);
  function showRows() {
    workspace.open(firstRows(table));
    void workspace.run("Rows");
  }
  return (
    <>
      <button class="entry branch" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        <ChevronRight />
        <TableLabel table={table} />
      </button>
      {isOpen && (
        <div class="leaves">
          {table.columns.map(({ name, type }) => (
            <button
              class="entry"
              title={`Insert ${quoted(name)}`}
              onClick={() => insert(quoted(name))}
            >
              <span class="clip">{visible(name)}</span>
              <small class="clip">{type}</small>
            </button>
          ))}
          <div class="leaf-actions">
            <button onClick={showRows}>Show rows</button>
            <button onClick={() => insert(quotedTable(table))}>Insert name</button>
          </div>
        </div>
      )}
    </>
  );
}

function Entries() {
  const { workspace } = useServices();
  const [sought, setSought] = useState("");
  const entries = workspace.history.entries.value.filter(({ sql }) =>
    sql.toLowerCase().includes(sought.toLowerCase()),
  );
  return (
    <>
      <input
        type="search"
        placeholder="Search the history"
        value={sought}
        onInput={(event) => setSought(event.currentTarget.value)}
      />
      <div class="scroll history">
        {entries.map(({ sql, at, summary, hasFailed }) => (
          <button class="entry" key={sql} onClick={() => workspace.open(sql)}>
            <code>{sql}</code>
            <span class="muted">
              <span class={hasFailed ? "failed" : ""}>{summary}</span> <span>{moment(at)}</span>
            </span>
          </button>
        ))}
        {!entries.length && (
          <Empty>{sought ? "Nothing matches." : "Statements that you run are listed here."}</Empty>
        )}
      </div>
    </>
  );
}
