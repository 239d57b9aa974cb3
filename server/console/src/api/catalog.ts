// The tables and functions that the user can see.

import { signal } from "@preact/signals";
import type { Client } from "./client";
import type { TableName } from "./names";
import { kindOf, type Column, type Fields } from "./result";

export interface Table extends TableName {
  /** As `SHOW TABLES` says, or `system table`. */
  type: string;
  columns: Column[];
  /** Unknown for views. */
  rows?: number;
}

const COLUMNS = `SELECT table_schema, table_name, column_name, data_type
  FROM information_schema.columns WHERE table_schema IN ('public', 'system')
  ORDER BY table_name, ordinal_position`;

export class Catalog {
  /** Null until they have been read. */
  readonly tables = signal<Table[] | null>(null);
  readonly functions = signal<Fields[]>([]);
  readonly error = signal<Error | null>(null);
  private readings = 0;

  constructor(private client: Client) {}

  async refresh() {
    const reading = ++this.readings;
    try {
      const tables = await this.readTables();
      if (reading !== this.readings) return;
      this.tables.value = tables;
      this.error.value = null;
      if (!this.functions.value.length)
        this.functions.value = await this.client.list("SHOW FUNCTIONS");
    } catch (error) {
      this.error.value = error as Error;
    }
  }

  private async readTables(): Promise<Table[]> {
    const tables = new Map<string, Table>();
    const table = (schema: string, name: string, type = `${schema} table`) => {
      const key = `${schema}.${name}`;
      if (!tables.has(key)) tables.set(key, { schema, name, type, columns: [] });
      return tables.get(key)!;
    };
    for (const it of await this.client.list("SHOW TABLES"))
      table("public", it.table_name!, it.table_type!);
    for (const it of await this.client.list("SELECT table_name, rows FROM system.tables")) {
      table("public", it.table_name!, "table").rows = Number(it.rows);
    }
    for (const it of await this.client.list(COLUMNS)) {
      const column = { name: it.column_name!, type: it.data_type!, kind: kindOf(it.data_type!) };
      table(it.table_schema!, it.table_name!).columns.push(column);
    }
    return [...tables.values()];
  }
}
