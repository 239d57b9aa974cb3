// The tables by schema, with a box to search them and their columns.

import { Eye, Layers, Table2 } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Table } from "../api/catalog";
import { useServices } from "../shell/services";
import { short, visible } from "../ui/format";
import { Empty, ErrorNote, Waiting } from "../ui/notes";

const LISTED_MAX = 500;

export function TableList({ entry }: { entry: (table: Table) => ComponentChildren }) {
  const { tables, error } = useServices().catalog;
  const [sought, setSought] = useState("");
  const matches = ({ name }: { name: string }) => name.toLowerCase().includes(sought.toLowerCase());
  const found = (tables.value ?? []).filter(
    (table) => matches(table) || table.columns.some(matches),
  );
  const [own, system] = ["public", "system"].map((schema) =>
    found.filter((it) => it.schema === schema),
  );
  const list = (some: Table[]) => (
    <ul>
      {some.slice(0, LISTED_MAX).map((table) => (
        <li key={table.name}>{entry(table)}</li>
      ))}
    </ul>
  );
  return (
    <>
      <input
        type="search"
        placeholder="Find a table or column"
        value={sought}
        onInput={(event) => setSought(event.currentTarget.value)}
      />
      <div class="scroll">
        {error.value && <ErrorNote error={error.value} />}
        {!tables.value && !error.value && <Waiting />}
        {list(own)}
        {own.length > LISTED_MAX && (
          <Empty>Search to find the other {own.length - LISTED_MAX}.</Empty>
        )}
        {tables.value && !own.length && (
          <Empty>
            {sought
              ? "None of your tables matches."
              : "There are no tables that you have a right to."}
          </Empty>
        )}
        {system.length > 0 && <h3>System</h3>}
        {list(system)}
      </div>
    </>
  );
}

export function TableLabel({ table: { name, type, rows } }: { table: Table }) {
  const Icon = type === "view" ? Eye : type.includes("view") ? Layers : Table2;
  return (
    <>
      <Icon />
      <span class="clip">{visible(name)}</span>
      {rows !== undefined && <small>{short(rows)}</small>}
    </>
  );
}
