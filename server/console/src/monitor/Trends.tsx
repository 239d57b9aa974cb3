// The server's figures now, and over the last few minutes.

import { useMemo } from "preact/hooks";
import type { Drawing } from "../chart/drawing";
import { Plot } from "../chart/Plot";
import { useServices } from "../shell/services";
import { Figures, type Figure } from "../ui/Figures";
import { bytes, counted, duration, moment, short, whole } from "../ui/format";
import { useLoaded } from "../ui/loading";
import { ErrorNote, Waiting } from "../ui/notes";
import { Reading } from "./metrics";

const INTERVAL_MS = 1000;
const KEPT_MS = 5 * 60_000;
/** The charts start this wide, so that their first points do not fill them. */
const SHOWN_MS_MIN = 30_000;

type Measure = (now: Reading, before: Reading) => number | null;

interface Trend {
  title: string;
  format: (value: number) => string;
  /** The headline is the sum of series of bytes, and otherwise the first. */
  isBytes?: boolean;
  series: Record<string, Measure>;
}

const TRENDS: Trend[] = [
  {
    title: "Rows written a second",
    format: short,
    series: { Rows: (now, before) => now.rate(before, "rows_written_total") },
  },
  {
    title: "Statements a second",
    format: short,
    series: {
      All: (now, before) => now.rate(before, "statements_total"),
      Failed: (now, before) => now.rate(before, "statements_total", 'state="failed"'),
    },
  },
  {
    title: "Latency",
    format: duration,
    series: {
      Median: (now, before) => now.latencyMs(before, 0.5),
      "99th percentile": (now, before) => now.latencyMs(before, 0.99),
    },
  },
  {
    title: "Memory",
    format: bytes,
    isBytes: true,
    series: {
      Caches: (now) => now.sum("cache_bytes", 'cache="columns"'),
      "Fresh rows": (now) => now.sum("memtable_bytes"),
      Queries: (now) => now.sum("query_memory_bytes"),
    },
  },
];

/** A point of every series. They outlast a visit to another view. */
let points: { at: number; values: (number | null)[][] }[] = [];

export function Trends() {
  const { client } = useServices();
  const read = useMemo(() => {
    let before: Reading | undefined;
    return async (signal: AbortSignal) => {
      const now = new Reading(await client.metrics(signal), Date.now());
      // After a pause, the lines have a gap.
      const since = before && now.at - before.at < 10 * INTERVAL_MS ? before : undefined;
      const values = TRENDS.map(({ series }) =>
        Object.values(series).map((measure) => (since ? measure(now, since) : null)),
      );
      points = [...points.filter(({ at }) => at > now.at - KEPT_MS), { at: now.at, values }];
      return (before = now);
    };
  }, []);
  const { value: now, error } = useLoaded(read, [], INTERVAL_MS);
  if (!now) return error ? <ErrorNote error={error} /> : <Waiting />;
  return (
    <>
      {error && <ErrorNote error={error} />}
      <Figures figures={figuresOf(now)} />
      <div class="trends">
        {TRENDS.map(({ title, format, isBytes }, at) => {
          const drawing = drawingOf(at);
          const recent = drawing.series.map(({ values }) =>
            values.slice(-5).findLast((it) => it != null),
          );
          const headline = isBytes ? recent.reduce((sum, it) => sum! + it!) : recent[0];
          return (
            <section class="card column" aria-label={title}>
              <header>
                <h2>{title}</h2>
                <b>{headline == null || Number.isNaN(headline) ? "–" : format(headline)}</b>
              </header>
              <Plot drawing={drawing} label={title} />
            </section>
          );
        })}
      </div>
    </>
  );
}

function drawingOf(trend: number): Drawing {
  const { series, format, isBytes } = TRENDS[trend];
  const start = Math.min(points[0].at - 1, points.at(-1)!.at - SHOWN_MS_MIN);
  const times = [start, ...points.map(({ at }) => at)];
  const zoneS = new Date().getTimezoneOffset() * 60;
  return {
    shape: "line",
    axis: "time",
    xs: times.map((at) => at / 1e3 - zoneS),
    labels: times.map(moment),
    series: Object.keys(series).map((name, at) => ({
      name,
      // A second without statements has no latency, and is no gap.
      values: [
        null,
        ...points.map(
          ({ values }) => values[trend][at] ?? (values[0][0] === null ? null : undefined),
        ),
      ],
    })),
    format,
    isBytes,
  };
}

function figuresOf(now: Reading): Figure[] {
  const [hits, misses] = ["hits", "misses"].map((it) =>
    now.sum(`cache_${it}_total`, 'cache="columns"'),
  );
  return [
    [
      "Rows",
      short(now.sum("file_rows") + now.sum("memtable_rows")),
      `in ${counted(now.sum("tables"), "table")}`,
    ],
    ["In files", bytes(now.sum("file_bytes")), counted(now.sum("files"), "file")],
    [
      "Version",
      whole(now.sum("version")),
      `${counted(now.sum("compactions_running"), "compaction")} running`,
    ],
    [
      "Connections",
      whole(now.sum("connections")),
      `${counted(now.sum("statements_queued"), "statement")} queued`,
    ],
    [
      "Cache hits",
      hits + misses ? `${Math.round((100 * hits) / (hits + misses))}%` : "–",
      "since the server started",
    ],
  ];
}
