// A result as a chart, with the choice of what goes where.

import type { Signal } from "@preact/signals";
import { ChartColumn, ChartLine, ChartScatter } from "lucide-preact";
import { useMemo } from "preact/hooks";
import type { Result } from "../api/result";
import { visible } from "../ui/format";
import { Empty } from "../ui/notes";
import { Plot } from "./Plot";
import { drawingOf } from "./series";
import { guess, positionsOf, signatureOf, type ChartSpec } from "./spec";

const SHAPES = [
  { shape: "line", title: "Line", Icon: ChartLine },
  { shape: "bar", title: "Bar", Icon: ChartColumn },
  { shape: "scatter", title: "Scatter", Icon: ChartScatter },
] as const;

interface Props {
  result: Result;
  chosen: Signal<ChartSpec | null>;
}

export function Chart(props: Props) {
  if (!props.result.rows.length) return <Empty Icon={ChartLine}>There are no rows to draw.</Empty>;
  if (!positionsOf(props.result, "number").length)
    return <Empty Icon={ChartLine}>A chart needs a column of numbers.</Empty>;
  return <Drawn {...props} />;
}

function Drawn({ result, chosen }: Props) {
  const guessed = useMemo(() => guess(result), [result.columns]);
  const spec = chosen.value?.signature === signatureOf(result) ? chosen.value : guessed;
  const { drawing, notes } = useMemo(() => drawingOf(result, spec), [result, spec]);
  const change = (part: Partial<ChartSpec>) => (chosen.value = { ...spec, ...part });
  const names = result.columns.map(({ name }) => visible(name));
  const options = names.map((name, at) => <option value={at}>{name}</option>);
  const toggled = (y: number) =>
    spec.ys.includes(y) ? spec.ys.filter((it) => it !== y) : [...spec.ys, y];
  return (
    <div class="column chart">
      <div class="bar">
        <div role="group" aria-label="Shape">
          {SHAPES.map(({ shape, title, Icon }) => (
            <button aria-pressed={shape === spec.shape} onClick={() => change({ shape })}>
              <Icon /> {title}
            </button>
          ))}
        </div>
        <label>
          X
          <select
            aria-label="X"
            value={spec.x}
            onChange={(event) => change({ x: Number(event.currentTarget.value) })}
          >
            {options}
          </select>
        </label>
        <div role="group" aria-label="Y">
          <span>Y</span>
          {positionsOf(result, "number").map((y) => (
            <button aria-pressed={spec.ys.includes(y)} onClick={() => change({ ys: toggled(y) })}>
              <span class="clip">{names[y]}</span>
            </button>
          ))}
        </div>
        <label>
          Split by
          <select
            aria-label="Split by"
            value={spec.split ?? ""}
            onChange={({ currentTarget: { value } }) =>
              change({ split: value ? Number(value) : undefined })
            }
          >
            <option value="">Nothing</option>
            {options}
          </select>
        </label>
      </div>
      {notes.length > 0 && <p class="notice">{notes.join(" ")}</p>}
      {spec.ys.length ? (
        <Plot
          drawing={drawing}
          label={`${spec.shape} chart of ${spec.ys.map((y) => names[y]).join(", ")} by ${names[spec.x]}`}
        />
      ) : (
        <Empty Icon={ChartLine}>Choose a column for Y.</Empty>
      )}
    </div>
  );
}
