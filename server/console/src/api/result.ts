// A statement's rows. Every value stays the text that the server wrote, so no digit is lost.

export type Cell = string | null;
export type Row = Cell[];

/** `other` is for values whose text does not sort as they do: lists, structs and intervals. */
export type Kind = "number" | "time" | "text" | "other";

export interface Column {
  name: string;
  /** As Arrow names it. */
  type: string;
  kind: Kind;
}

export interface Result {
  columns: Column[];
  rows: Row[];
  /** The limit at which reading stopped, if there was more. */
  cutBy?: "rows" | "size";
}

export type Fields = Record<string, Cell>;

export function kindOf(type: string): Kind {
  const values = type.replace(/^Dictionary\(\w+, /, "");
  if (/^(U?Int\d|Float|Decimal)/.test(values)) return "number";
  if (/^(Timestamp|Date)/.test(values)) return "time";
  return /^(\w*Utf8|\w*Binary|Boolean|Time|Null)/.test(values) ? "text" : "other";
}

/** The nearest float. */
export function toNumber(text: string): number {
  return Number(text.replace("inf", "Infinity"));
}

/** Milliseconds since 1970. A time without a zone is read as UTC. */
export function toMillis(text: string): number {
  return Date.parse(/T[\d:.]+$/.test(text) ? `${text}Z` : text);
}

export function fieldsOf({ columns, rows }: Result): Fields[] {
  return rows.map((row) => Object.fromEntries(columns.map(({ name }, at) => [name, row[at]])));
}
