import { Ban, CircleCheck, Download, Gauge, SquareTerminal } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { RESULT_BYTES_MAX } from "../api/reader";
import type { Result } from "../api/result";
import { Chart } from "../chart/Chart";
import { placeOf } from "../editor/statements";
import { delimited, downloadCsv } from "../grid/export";
import { Grid } from "../grid/Grid";
import { useSorted } from "../grid/sorting";
import { Profile } from "../profile/Profile";
import { useServices } from "../shell/services";
import { CopyButton } from "../ui/CopyButton";
import { bytes, counted, visible } from "../ui/format";
import { IconButton } from "../ui/IconButton";
import { Empty, ErrorNote, Waiting } from "../ui/notes";
import { Tabs } from "../ui/Tabs";
import type { Job } from "./job";
import { startersFor } from "./starters";
import type { Tab } from "./workspace";

const NOTHING: Result = { columns: [], rows: [] };
const EXCERPT_LENGTH = 60;

export function Results({ tab }: { tab: Tab }) {
  const pane = tab.pane.value;
  const job = (pane === "Profile" ? tab.profile : tab.query).value;
  const result = tab.query.value?.result ?? NOTHING;
  const sorted = useSorted(result);
  const hasRows = pane !== "Profile" && result.columns.length > 0;

  function content() {
    if (!job) return pane === "Profile" ? <ProfileOffer /> : <Welcome />;
    const outcome = job.outcome.value;
    if (outcome.state === "running") return <Stopwatch job={job} />;
    if (outcome.state === "failed") return <Failure error={outcome.error} job={job} tab={tab} />;
    if (outcome.state === "cancelled") {
      return (
        <Empty Icon={Ban}>
          <b>Cancelled</b>Statements that had ended, or begun to commit, stay done.
        </Empty>
      );
    }
    if (pane === "Profile") return <Profile result={outcome.result} ms={outcome.ms} key={job} />;
    if (!hasRows) return <Empty Icon={CircleCheck}>The statement succeeded.</Empty>;
    if (pane === "Chart") return <Chart result={sorted.result} chosen={tab.chart} />;
    if (result.columns.map(({ name }) => name).join() === "plan_type,plan")
      return <Plans result={result} />;
    return <Grid {...sorted} key={job} />;
  }

  return (
    <section class="column results" aria-label="Result">
      <div class="bar">
        <Tabs
          label="Show"
          names={["Rows", "Chart", "Profile"]}
          chosen={pane}
          onChoose={(name) => (tab.pane.value = name)}
        />
        <span class="spacer" />
        <span class="muted clip" role="status">
          {pane !== "Profile" && job?.result && job.summary}
        </span>
        {hasRows && (
          <span>
            <CopyButton label="Copy all rows" text={() => delimited(sorted.result, "\t")} />
            <IconButton
              Icon={Download}
              label="Download CSV"
              onClick={() => downloadCsv(sorted.result)}
            />
          </span>
        )}
      </div>
      {hasRows && result.cutBy && (
        <p class="notice">
          {result.cutBy === "size"
            ? `The result is larger than ${bytes(RESULT_BYTES_MAX)}.`
            : "The result has more rows."}{" "}
          Sorting, charts and downloads use only the first {counted(result.rows.length, "row")}.
        </p>
      )}
      {content()}
    </section>
  );
}

/** What `EXPLAIN` says has many lines, which a cell would not show. */
function Plans({ result }: { result: Result }) {
  return (
    <div class="scroll plans">
      {result.rows.map(([title, plan]) => (
        <>
          <h3>{title}</h3>
          <pre>{plan}</pre>
        </>
      ))}
    </div>
  );
}

function Welcome() {
  const { catalog, workspace } = useServices();
  const tables = (catalog.tables.value ?? []).filter(({ schema }) => schema === "public");
  const [largest] = tables.sort((a, b) => (b.rows ?? 0) - (a.rows ?? 0));
  return (
    <Empty Icon={SquareTerminal}>
      <p>
        Run a query to see its rows here
        {largest && (
          <>
            , or start with <b>{visible(largest.name)}</b>
          </>
        )}
        .
      </p>
      <div class="starters">
        {largest &&
          startersFor(largest).map(({ title, sql, pane }) => (
            <button
              onClick={() => {
                workspace.open(sql);
                void workspace.run(pane);
              }}
            >
              <span class="clip">{visible(title)}</span>
            </button>
          ))}
      </div>
    </Empty>
  );
}

function ProfileOffer() {
  const { workspace } = useServices();
  return (
    <Empty Icon={Gauge}>
      A profile runs the query, and shows the rows and time of each step.
      <button onClick={() => workspace.profile()}>Profile the query</button>
    </Empty>
  );
}

function Stopwatch({ job }: { job: Job }) {
  const [ms, setMs] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setMs(performance.now() - job.started), 100);
    return () => clearInterval(timer);
  }, [job]);
  return <Waiting>Running for {(ms / 1e3).toFixed(1)} s</Waiting>;
}

function Failure({ error, job, tab }: { error: Error; job: Job; tab: Tab }) {
  const { script = "", start = 0 } = job.source ?? {};
  const place = placeOf(error.message, script);
  if (place === undefined)
    return (
      <div class="scroll">
        <ErrorNote error={error} />
      </div>
    );
  const before = script
    .slice(Math.max(place - EXCERPT_LENGTH, 0), place)
    .split("\n")
    .pop();
  const [, word, after] = script.slice(place, place + EXCERPT_LENGTH).match(/^(\w+|.?)(.*)/u)!;
  return (
    <div class="scroll">
      <ErrorNote error={error}>
        <pre class="muted">
          {before}
          <mark>{word}</mark>
          {after}
        </pre>
        <button onClick={() => tab.editor.goTo(start + place)}>Go to the error</button>
      </ErrorNote>
    </div>
  );
}
