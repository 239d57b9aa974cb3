// A query's plan as a tree, with the rows and time of each step.

import { Maximize, ZoomIn, ZoomOut } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Result } from "../api/result";
import { bytes, counted, duration, short, whole } from "../ui/format";
import { IconButton } from "../ui/IconButton";
import { BOX, layOut } from "./layout";
import { readPlan, type Step } from "./plan";
import "./profile.css";

const ZOOM_STEP = 1.25;
const COSTLIEST_LISTED = 4;
/** A step that takes this share of the time stands out. */
const HOT_SHARE = 0.25;

/** Give it a new `key` for each result. */
export function Profile({ result, ms }: { result: Result; ms: number }) {
  const [{ notes, boxes, edges, width, height }] = useState(() => {
    const { root, notes } = readPlan(result);
    return { notes, ...layOut(root) };
  });
  const steps = boxes.map(({ step }) => step).sort((a, b) => (b.ms ?? 0) - (a.ms ?? 0));
  const timed = steps.filter((step) => step.ms !== undefined);
  const totalMs = timed.reduce((sum, step) => sum + step.ms!, 0);
  const share = (step: Step) => (step.ms ?? 0) / (totalMs || 1);
  const [chosen, choose] = useState(steps[0]);
  const [zoom, setZoom] = useState(1);
  const scroller = useRef<HTMLDivElement>(null);
  const fitting = () =>
    Math.min(scroller.current!.clientWidth / width, scroller.current!.clientHeight / height, 1);
  useLayoutEffect(() => {
    scroller
      .current!.querySelector("[aria-current]")!
      .scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [chosen]);

  return (
    <div class="row profile">
      <div class="column drawing">
        <div class="scroll" ref={scroller}>
          <div class="plan" style={{ width: `${width}px`, height: `${height}px`, zoom }}>
            <svg width={width} height={height} aria-hidden>
              {edges.map(({ path, rows }) => (
                <path d={path} stroke-width={1.5 + Math.log10(rows + 1) * 0.7} />
              ))}
            </svg>
            {boxes.map(({ left, top, step }) => (
              <button
                class={share(step) >= HOT_SHARE ? "step hot" : "step"}
                aria-current={step === chosen || undefined}
                onClick={() => choose(step)}
                style={{
                  left: `${left}px`,
                  top: `${top}px`,
                  width: `${BOX.width}px`,
                  height: `${BOX.height}px`,
                }}
              >
                <b class="clip">{step.name}</b>
                <span class="time">{step.ms !== undefined && duration(step.ms)}</span>
                <small class="clip">{step.details}</small>
                <small>
                  {step.rows !== undefined &&
                    `${short(step.rows)} ${step.rows === 1 ? "row" : "rows"}`}
                </small>
                <i style={{ width: `${share(step) * 100}%` }} />
              </button>
            ))}
          </div>
        </div>
        <div class="zoom card">
          <IconButton
            Icon={ZoomIn}
            label="Zoom in"
            onClick={() => setZoom(Math.min(zoom * ZOOM_STEP, 2))}
          />
          <IconButton
            Icon={ZoomOut}
            label="Zoom out"
            onClick={() => setZoom(Math.max(zoom / ZOOM_STEP, 0.1))}
          />
          <IconButton Icon={Maximize} label="Fit the plan" onClick={() => setZoom(fitting())} />
        </div>
      </div>
      <aside aria-label="Step">
        <h3>Costliest steps</h3>
        <p class="muted">
          The query took {duration(ms)}. Of its {counted(steps.length, "step")}, {timed.length}{" "}
          measured their computing: {duration(totalMs)} over all threads.
        </p>
        <div>
          {timed.slice(0, COSTLIEST_LISTED).map((step) => (
            <button class="cost" onClick={() => choose(step)}>
              <span class="clip">{step.name}</span>
              <span>
                <i style={{ width: `${share(step) * 100}%` }} />
              </span>
              {Math.round(share(step) * 100)}%
            </button>
          ))}
        </div>
        <Details step={chosen} />
        {notes.length > 0 && <h3>Materialized views</h3>}
        {notes.map((note) => (
          <pre>{note}</pre>
        ))}
      </aside>
    </div>
  );
}

function Details({ step }: { step: Step }) {
  const metrics = Object.entries({ rows: step.rows, time: step.ms, ...step.metrics });
  return (
    <>
      <h3>{step.name}</h3>
      {step.details && <pre>{step.details}</pre>}
      <dl>
        {metrics
          .filter(([, value]) => value !== undefined)
          .map(([name, value]) => (
            <div>
              <dt>{name.replaceAll("_", " ")}</dt>
              <dd>{measure(name, value)}</dd>
            </div>
          ))}
      </dl>
    </>
  );
}

/** The plan gives no units, so they are told by the names. */
function measure(name: string, value: unknown): string {
  if (typeof value !== "number") return typeof value === "string" ? value : JSON.stringify(value);
  if (/(^|_)(time|elapsed)(_|$)/.test(name)) return duration(value);
  return /bytes|mem_used/.test(name) ? bytes(value) : whole(value);
}
