// What a plot shows, and uPlot's options for it.

import uPlot from "uplot";
import type { Shape } from "./spec";

export interface Drawing {
  shape: Shape;
  /** Times are seconds since 1970, and are shown as UTC. Categories are 0, 1, 2 and so on. */
  axis: "time" | "number" | "category";
  /** In order. */
  xs: number[];
  labels: string[];
  /** A line breaks at a null, and passes over what is undefined. */
  series: { name: string; values: (number | null | undefined)[] }[];
  /** Writes a value with its unit. */
  format?: (value: number) => string;
  isBytes?: boolean;
}

const LIGHT = [
  "#1b6fd0",
  "#e07b1a",
  "#1a9a6c",
  "#cf3f5c",
  "#8459d6",
  "#1aa3bd",
  "#b59410",
  "#d261b4",
  "#6d7b8f",
  "#7d5236",
];
const DARK = [
  "#62a8f8",
  "#f5a352",
  "#4cc99a",
  "#f47b91",
  "#b495f5",
  "#4fcbe0",
  "#dcc04b",
  "#ee96d6",
  "#9eabbd",
  "#c4956f",
];
const FONT = "11px Inter, system-ui, sans-serif";
const CHARACTER_WIDTH = 6.6;
const TICK_LENGTH_MAX = 16;
const BARS_WIDTH = 0.72;
const writeTick = numberWriter({ notation: "compact", maximumSignificantDigits: 10 });
const POWERS_OF_TWO = Array.from({ length: 60 }, (_, power) => 2 ** power);
const DAY = 86_400;
/** For ticks at least so many seconds apart: their form, and that of the first of a year or a day. */
const TIME_TICKS = [
  [365 * DAY, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * DAY, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [DAY, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60, "{HH}:{mm}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
  [1, "{HH}:{mm}:{ss}", null, null, null, null, null, null, 1],
  [0.001, "{mm}:{ss}.{fff}", null, null, null, null, null, null, 1],
];

export function colourOf(series: number, isDark: boolean): string {
  return (isDark ? DARK : LIGHT)[series % LIGHT.length];
}

/** `current` gives the newest drawing, which may differ from the first only in its points. */
export function optionsFor(
  current: () => Drawing,
  isDark: boolean,
): Omit<uPlot.Options, "width" | "height"> {
  const { shape, axis, series, format = writeTick, isBytes } = current();
  const grid = { stroke: isDark ? "#252d38" : "#eceff3", width: 1 };
  const look = { font: FONT, stroke: isDark ? "#929eaf" : "#5f6b7c", ticks: { show: false }, grid };
  const numbers = (_: uPlot, ticks: number[]) => ticks.map((tick) => format(tick));
  const longest = (texts: string[]) => Math.max(0, ...texts.map((text) => text.length));
  const xAxes: Record<Drawing["axis"], uPlot.Axis> = {
    time: { values: TIME_TICKS, space: 70, size: 40 },
    // Four digits are often a year.
    number: {
      values: (_, ticks) => ticks.map((it) => (Math.abs(it) < 1e4 ? String(it) : writeTick(it))),
      space: 70,
      size: 30,
    },
    category: {
      size: 30,
      grid: { show: false },
      incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500],
      space: () => Math.min(longest(current().labels), TICK_LENGTH_MAX) * CHARACTER_WIDTH + 8,
      values: (_, ticks) => ticks.map((tick) => clipped(current().labels[tick] ?? "")),
    },
  };
  const xRange: uPlot.Range.Function = (_, min, max) =>
    axis === "category" ? [Math.round(min) - 0.5, Math.round(max) + 0.5] : padded(min, max);
  return {
    padding: [12, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: shape !== "bar" }, drag: { x: axis !== "category" } },
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1e3), "Etc/UTC"),
    scales: {
      x: { time: axis === "time", range: shape === "line" && axis === "time" ? undefined : xRange },
      y: { range: (_, min, max) => (shape === "scatter" ? padded : fromZero)(min ?? 0, max ?? 0) },
    },
    axes: [
      { ...look, ...xAxes[axis] },
      {
        ...look,
        values: numbers,
        incrs: isBytes ? POWERS_OF_TWO : undefined,
        size: (_, ticks) => Math.max(longest(ticks ?? []) * CHARACTER_WIDTH + 16, 44),
      },
    ],
    series: [{}, ...series.map((_, at) => styleOf(shape, colourOf(at, isDark), at, series.length))],
  };
}

/** Never so narrow that a float cannot step from tick to tick, which would hang uPlot. */
function padded(min: number, max: number): uPlot.Range.MinMax {
  const margin = Math.max((max - min) * 0.02 || 1, Math.abs(max) * 1e-11, 1e-15);
  return [min - margin, max + margin];
}

export function numberWriter(options: Intl.NumberFormatOptions): (value: number) => string {
  const usual = new Intl.NumberFormat("en", options);
  const extreme = new Intl.NumberFormat("en", { ...options, notation: "scientific" });
  return (value) =>
    (value && (Math.abs(value) < 1e-6 || Math.abs(value) >= 1e15) ? extreme : usual).format(value);
}

function fromZero(min: number, max: number): uPlot.Range.MinMax {
  return Math.max(-min, max) < 1e-15 ? [0, 1] : [Math.min(min, 0) * 1.08, Math.max(max, 0) * 1.08];
}

function clipped(text: string): string {
  return text.length > TICK_LENGTH_MAX ? `${text.slice(0, TICK_LENGTH_MAX - 1)}…` : text;
}

function styleOf(shape: Shape, colour: string, at: number, count: number): uPlot.Series {
  if (shape === "line") {
    return {
      stroke: colour,
      width: 1.75,
      fill: count === 1 ? `${colour}1c` : undefined,
      points: { size: 4, fill: colour, space: 24 },
    };
  }
  if (shape === "scatter") {
    return {
      stroke: colour,
      paths: () => null,
      points: { show: true, size: 6, width: 0, fill: `${colour}b0` },
    };
  }
  // The series' bars stand side by side.
  const width = BARS_WIDTH / count;
  const starts = (plot: uPlot) => Array.from(plot.data[0], (x) => x - BARS_WIDTH / 2 + at * width);
  const disp = { x0: { unit: 1, values: starts }, size: { unit: 1, values: () => [width] } };
  return {
    fill: colour,
    width: 0,
    points: { show: false },
    paths: uPlot.paths.bars!({ disp, radius: 0.06 }),
  };
}
