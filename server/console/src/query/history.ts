// The statements that one user has run in this browser, newest first.

import { signal } from "@preact/signals";
import { Stored } from "../shell/storage";
import { mayHoldSecret } from "./secrets";

const ENTRIES_MAX = 200;
const LENGTH_MAX = 10_000;

export interface Entry {
  sql: string;
  at: number;
  /** Such as "3 rows in 2 ms". */
  summary: string;
  hasFailed: boolean;
}

export class History {
  readonly entries;
  private stored;

  constructor(user: string) {
    this.stored = new Stored<Entry[]>(`history.${user}`);
    this.entries = signal(this.stored.read() ?? []);
  }

  add(entry: Entry) {
    if (entry.sql.length > LENGTH_MAX || mayHoldSecret(entry.sql)) return;
    // Another window may have added some.
    const earlier = this.stored.read() ?? this.entries.value;
    this.keep([entry, ...earlier.filter(({ sql }) => sql !== entry.sql)].slice(0, ENTRIES_MAX));
  }

  clear() {
    this.keep([]);
  }

  private keep(entries: Entry[]) {
    this.entries.value = entries;
    this.stored.write(entries);
  }
}
