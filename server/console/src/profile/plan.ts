// Asks for a query's profile, and reads the answer.

import type { Result } from "../api/result";
import { statementsOf } from "../editor/statements";

export interface Step {
  name: string;
  details: string;
  rows?: number;
  /** Its own computing, summed over threads. */
  ms?: number;
  metrics: Record<string, unknown>;
  inputs: Step[];
}

interface PgNode {
  "Node Type": string;
  Details?: string;
  "Actual Rows"?: number;
  "Actual Total Time"?: number;
  Extras?: Record<string, unknown>;
  Plans?: PgNode[];
}

/** The SQL that profiles the statement at the cursor. Of the others, it runs only earlier `SET`s. */
export function profiling(script: string, cursor: number): string | undefined {
  const spans = statementsOf(script).filter(({ from }, at) => at === 0 || from <= cursor);
  const texts = spans.map(({ from, to }) => script.slice(from, to));
  const query = texts.pop()?.replace(/^explain\s+(analyze\s+)?(verbose\s+)?/i, "");
  const settings = texts.filter((text) => /^set\b/i.test(text));
  return query && [...settings, `EXPLAIN (ANALYZE, FORMAT pgjson) ${query}`].join("\n");
}

/** The rows after the plan tell of materialized views. */
export function readPlan({ rows: [[, plan], ...others] }: Result): { root: Step; notes: string[] } {
  return { root: stepOf(JSON.parse(plan!)[0].Plan), notes: others.map(([, text]) => text!) };
}

function stepOf(node: PgNode): Step {
  const type = node["Node Type"];
  const details = node.Details ?? "";
  return {
    name: type.replace(/Exec\b/, ""),
    details: details.startsWith(type) ? details.slice(type.length).replace(/^:\s*/, "") : details,
    rows: node["Actual Rows"],
    ms: node["Actual Total Time"],
    metrics: node.Extras ?? {},
    inputs: (node.Plans ?? []).map(stepOf),
  };
}
