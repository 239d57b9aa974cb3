// Figures for people. The values in a result are never rounded like this.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const UNSEEN = /[\0-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff]/g;

export const whole = (value: number) => WHOLE.format(value);
export const short = (value: number) => SHORT.format(value);
const rounded = (value: number) =>
  value < 1000 ? Number(value.toPrecision(3)) : whole(Math.round(value));

export function counted(count: number, thing: string): string {
  return `${whole(count)} ${thing}${count === 1 ? "" : "s"}`;
}

export function bytes(count: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), BYTE_UNITS.length - 1);
  return `${rounded(count / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

export function duration(ms: number): string {
  if (ms === 0) return "0";
  if (ms < 1) return `${rounded(ms * 1e3)} µs`;
  if (ms < 1e3) return `${rounded(ms)} ms`;
  if (ms < 120e3) return `${rounded(ms / 1e3)} s`;
  if (ms < 7200e3) return `${Math.round(ms / 60e3)} min`;
  return ms < 172800e3 ? `${Math.round(ms / 3600e3)} h` : `${Math.round(ms / 86400e3)} days`;
}

/** In the browser's zone, with the date unless it is today. */
export function moment(ms: number): string {
  const date = new Date(ms);
  const time = date.toLocaleTimeString("en-GB");
  if (date.toDateString() === new Date().toDateString()) return time;
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${time}`;
}

/** Text on one line, with the characters spelled out that would be unseen or would reorder it. */
export function visible(text: string): string {
  const spelled = (it: string) => `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(UNSEEN, (it) => (it === "\n" ? "↵" : it === "\t" ? "⇥" : spelled(it)));
}
