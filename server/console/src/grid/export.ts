// Rows as text for a spreadsheet, in the form of the server's `format=csv&spreadsheet=true`.

import type { Cell, Result } from "../api/result";

/** NULL is nothing, and empty text is "". Text that would run as a formula gets ' before it. */
function field(cell: Cell, isText: boolean): string {
  if (cell === null) return "";
  const text = isText && /^(\s*[=+\-@]|[\t\r])/.test(cell) ? `'${cell}` : cell;
  return text === "" || /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function delimited({ columns, rows }: Result, delimiter: string, hasHeader = true): string {
  const lines = rows.map((row) =>
    row.map((cell, at) => field(cell, columns[at].kind !== "number")),
  );
  if (hasHeader) lines.unshift(columns.map(({ name }) => field(name, true)));
  return lines.map((fields) => `${fields.join(delimiter)}\n`).join("");
}

export function downloadCsv(result: Result) {
  const href = URL.createObjectURL(new Blob([delimited(result, ",")], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "result.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
