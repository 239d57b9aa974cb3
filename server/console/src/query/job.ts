// One run of a statement, from the click to its outcome.

import { signal } from "@preact/signals";
import type { Result } from "../api/result";
import { counted, duration } from "../ui/format";

export type Outcome =
  | { state: "running" }
  | { state: "done"; result: Result; ms: number }
  | { state: "failed"; error: Error }
  | { state: "cancelled" };

export class Job {
  readonly outcome = signal<Outcome>({ state: "running" });
  readonly started = performance.now();
  readonly ended: Promise<void>;
  private stop = new AbortController();

  /** `source` is the editor's text that was sent, and where it began. */
  constructor(
    work: (signal: AbortSignal) => Promise<Result>,
    readonly source?: { script: string; start: number },
  ) {
    const end = (outcome: Outcome) => void (this.outcome.value = outcome);
    this.ended = work(this.stop.signal).then(
      (result) => end({ state: "done", result, ms: performance.now() - this.started }),
      (error) =>
        end(this.stop.signal.aborted ? { state: "cancelled" } : { state: "failed", error }),
    );
  }

  get isRunning() {
    return this.outcome.value.state === "running";
  }

  get result() {
    return this.outcome.value.state === "done" ? this.outcome.value.result : undefined;
  }

  get summary(): string {
    const outcome = this.outcome.value;
    if (outcome.state !== "done") return outcome.state;
    const { columns, rows, cutBy } = outcome.result;
    const what = columns.length ? `${cutBy ? "First " : ""}${counted(rows.length, "row")}` : "Done";
    return `${what} in ${duration(outcome.ms)}`;
  }

  /** The server cancels a statement whose client leaves. */
  cancel() {
    this.stop.abort();
  }
}
