// The user's tabs of SQL, and what running them does.

import { effect, signal } from "@preact/signals";
import type { Catalog } from "../api/catalog";
import type { Client } from "../api/client";
import type { ChartSpec } from "../chart/spec";
import { Editor } from "../editor/editor";
import { statementsOf } from "../editor/statements";
import { profiling } from "../profile/plan";
import { link } from "../shell/route";
import { Stored } from "../shell/storage";
import { History } from "./history";
import { Job } from "./job";
import { mayHoldSecret } from "./secrets";

export const ROW_LIMITS = [1_000, 10_000, 100_000];
const READS_ONLY = /^(select|with|from|values|show|describe|explain|set)\b/i;

export type Pane = "Rows" | "Chart" | "Profile";

export class Tab {
  readonly query = signal<Job | null>(null);
  readonly profile = signal<Job | null>(null);
  readonly pane = signal<Pane>("Rows");
  /** What the user has chosen. It holds while results have the same columns. */
  readonly chart = signal<ChartSpec | null>(null);

  constructor(
    readonly number: number,
    readonly editor: Editor,
  ) {}

  get running(): Job | undefined {
    return [this.query.value, this.profile.value].find((job) => job?.isRunning) ?? undefined;
  }
}

export class Workspace {
  readonly tabs = signal<Tab[]>([]);
  readonly current;
  readonly rowsMax = signal(ROW_LIMITS[1]);
  readonly history;

  constructor(
    private client: Client,
    private catalog: Catalog,
    user: string,
  ) {
    this.history = new History(user);
    const drafts = new Stored<string[]>(`tabs.${user}`);
    for (const text of drafts.read() ?? []) this.add(text);
    this.current = signal(this.tabs.value[0] ?? this.add(""));
    effect(() => {
      const texts = this.tabs.value.map((tab) => tab.editor.text.value);
      drafts.write(texts.filter((text) => text && !mayHoldSecret(text)));
    });
  }

  newTab(text = "") {
    this.current.value = this.add(text);
  }

  /** Shows the text without losing any other. */
  open(text: string) {
    const holding = (wanted: string) => (tab: Tab) => tab.editor.text.value === wanted;
    const same = this.tabs.value.find(holding(text));
    if (same) this.current.value = same;
    else if (holding("")(this.current.value)) this.current.value.editor.insert(text);
    else this.newTab(text);
    location.hash = link("query");
  }

  close(tab: Tab) {
    const at = this.tabs.value.indexOf(tab);
    const rest = (this.tabs.value = this.tabs.value.filter((it) => it !== tab));
    if (this.current.value === tab) this.current.value = rest[at] ?? rest[at - 1] ?? this.add("");
    tab.running?.cancel();
    tab.editor.destroy();
  }

  cancelAll() {
    for (const tab of this.tabs.value) tab.running?.cancel();
  }

  async run(pane?: Pane) {
    const tab = this.current.value;
    const source = tab.editor.chosen();
    const { script } = source;
    if (tab.running || !script.trim()) return;
    const job = new Job(
      (signal) => this.client.run(script, { rowsMax: this.rowsMax.value, signal }),
      source,
    );
    tab.query.value = job;
    tab.profile.value = null;
    tab.pane.value = pane ?? (tab.pane.value === "Chart" ? "Chart" : "Rows");
    await job.ended;
    this.history.add({
      sql: script.trim(),
      at: Date.now(),
      summary: job.summary,
      hasFailed: !job.result,
    });
    if (statementsOf(script).some(({ from, to }) => !READS_ONLY.test(script.slice(from, to)))) {
      await this.catalog.refresh();
    }
  }

  profile() {
    const tab = this.current.value;
    const { script, start, cursor } = tab.editor.chosen();
    const sql = profiling(script, cursor - start);
    if (tab.running || !sql) return;
    tab.profile.value = new Job((signal) => this.client.run(sql, { signal }));
    tab.pane.value = "Profile";
  }

  private add(text: string): Tab {
    const number = (this.tabs.value.at(-1)?.number ?? 0) + 1;
    const tab = new Tab(number, new Editor(text, this.catalog));
    this.tabs.value = [...this.tabs.value, tab];
    return tab;
  }
}
