// What the server is doing: its figures, statements, nodes and sources.

import { useState } from "preact/hooks";
import { OWN_MARK } from "../api/client";
import { toMillis, type Cell, type Fields } from "../api/result";
import { useServices } from "../shell/services";
import { duration, moment, whole } from "../ui/format";
import { List, type ListColumn } from "../ui/List";
import { useLoaded } from "../ui/loading";
import { Empty, ErrorNote } from "../ui/notes";
import { Trends } from "./Trends";
import "./monitor.css";

const STATEMENTS_EVERY_MS = 2000;
const OTHERS_EVERY_MS = 5000;
const STATEMENTS = `SELECT * FROM system.queries WHERE NOT starts_with(query, '${OWN_MARK}')
  ORDER BY state IN ('running', 'queued') DESC, query_id DESC LIMIT 15`;
const TONES: Record<string, string> = {
  up: "good",
  finished: "good",
  running: "busy",
  queued: "busy",
  failed: "bad",
  timed_out: "bad",
  refused: "bad",
  unreachable: "bad",
};

const number = (cell: Cell, format: (value: number) => string = whole) =>
  cell && format(Number(cell));
const state = ({ state }: Fields) => (
  <span class={`badge ${TONES[state!] ?? ""}`}>{state?.replace("_", " ")}</span>
);
const problem = ({ error }: Fields) =>
  error && (
    <span class="problem" title={error}>
      {error}
    </span>
  );

const NODES: ListColumn<Fields>[] = [
  ["Node", (it) => <b>{it.address ?? it.host}</b>],
  ["State", state],
  [
    "Roles",
    (it) => (
      <>
        {it.is_writer === "true" && <span class="badge busy">writer</span>} {it.roles}{" "}
        {it.is_slow === "true" && <span class="badge bad">slow</span>} {problem(it)}
      </>
    ),
    "wide",
  ],
  ["Release", (it) => it.release],
  ["Cores", (it) => it.cores, "number"],
  ["Version", (it) => number(it.version), "number"],
  ["Round trip", (it) => number(it.round_trip_ms, duration), "number"],
  ["Started", (it) => it.started_at && moment(toMillis(it.started_at)), "number"],
];

const SOURCES: ListColumn<Fields>[] = [
  ["Source", (it) => <b>{it.source_name}</b>],
  ["State", state],
  ["Table", (it) => it.table_name],
  [
    "Topic",
    (it) => (
      <>
        {it.topic} {problem(it)}
      </>
    ),
    "wide",
  ],
  ["Lag", (it) => number(it.lag), "number"],
  ["Rows", (it) => number(it.rows), "number"],
  ["Dead letters", (it) => number(it.dead_letters), "number"],
];

export function MonitorView() {
  return (
    <main class="scroll monitor">
      <div>
        <Trends />
        <Watched title="Nodes" sql="SELECT * FROM system.nodes ORDER BY address" columns={NODES} />
        <Watched
          title="Kafka sources"
          sql="SELECT * FROM system.sources ORDER BY source_name"
          columns={SOURCES}
        />
        <Statements />
      </div>
    </main>
  );
}

/** It is left out while it has no rows. */
function Watched({
  title,
  sql,
  columns,
}: {
  title: string;
  sql: string;
  columns: ListColumn<Fields>[];
}) {
  const { client } = useServices();
  const { value = [], error } = useLoaded(
    (signal) => client.list(sql, { signal }),
    [],
    OTHERS_EVERY_MS,
  );
  if (!value.length && !error) return null;
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
      </header>
      {error ? <ErrorNote error={error} /> : <List items={value} columns={columns} />}
    </section>
  );
}

function Statements() {
  const { client, workspace } = useServices();
  const [kill, setKill] = useState<{ error?: Error }>({});
  const { value, error = kill.error } = useLoaded(
    (signal) => client.list(STATEMENTS, { signal }),
    [kill],
    STATEMENTS_EVERY_MS,
  );
  const stop = (id: Cell) =>
    client.ask(`KILL QUERY ${BigInt(id!)}`).then(
      () => setKill({}),
      (error) => setKill({ error }),
    );
  const columns: ListColumn<Fields>[] = [
    ["Started", (it) => moment(toMillis(it.started_at!))],
    ["State", state],
    ["User", (it) => it.user_name],
    [
      "Statement",
      (it) => (
        <>
          <code title={it.query!}>{it.query}</code>
          {it.error && <br />}
          {problem(it)}
        </>
      ),
      "wide",
    ],
    ["Time", (it) => number(it.duration_ms, duration), "number"],
    ["Rows", (it) => number(it.rows), "number"],
    [
      "",
      (it) =>
        TONES[it.state!] === "busy" ? (
          <button key="stop" onClick={() => stop(it.query_id)}>
            Cancel
          </button>
        ) : (
          <button key="open" onClick={() => workspace.open(it.query!)}>
            Open
          </button>
        ),
      "number",
    ],
  ];
  return (
    <section class="card" aria-label="Statements">
      <header>
        <h2>Running and recent statements</h2>
      </header>
      {error && <ErrorNote error={error} />}
      {value &&
        (value.length ? (
          <List items={value} columns={columns} keyOf={(it) => it.query_id} />
        ) : (
          <Empty>None of late.</Empty>
        ))}
    </section>
  );
}
