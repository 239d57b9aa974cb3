// Finds the statements of a script.

import { dialect } from "./dialect";

export interface Span {
  from: number;
  to: number;
}

/** Each begins at its first word. As the server does, this passes over empty ones. */
export function statementsOf(script: string): Span[] {
  const nodes = dialect.language.parser.parse(script).topNode.getChildren("Statement");
  return nodes.filter(({ from }) => script[from] !== ";").map(({ from, to }) => ({ from, to }));
}

/** Where a syntax error's message points. It counts from the start of the statement that it names. */
export function placeOf(message: string, script: string): number | undefined {
  const [, line, column] = message.match(/ at Line: (\d+), Column: (\d+)/)?.map(Number) ?? [];
  const number = Number(message.match(/^in statement (\d+)/)?.[1] ?? 1);
  const statement = statementsOf(script)[number - 1];
  if (!line || !statement) return undefined;
  // The server cuts a script up, and so drops its first comments, only if it may have several parts.
  const start = script.replace(/;*\s*$/, "").includes(";") ? statement.from : 0;
  const lines = script.slice(start).split("\n", line);
  const before = [...lines.pop()!].slice(0, column - 1).join("");
  return start + [...lines, before].join("\n").length;
}
