// Requests to the server that served the page. Paths are relative, so a proxy may add a prefix.

import { readResult } from "./reader";
import { fieldsOf, type Fields, type Result } from "./result";

/** Starts the statements that the console sends by itself, so that its lists can leave them out. */
export const OWN_MARK = "/* console */";
const OWN_ROWS_MAX = 100_000;
const ATTEMPTS_MAX = 5;

/** The server's refusal. `code` is one of those in docs/http.md. */
export class Problem extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

interface Options {
  params?: string[];
  rowsMax?: number;
  signal?: AbortSignal;
}

export class Client {
  onUnauthenticated = (_problem: Problem) => {};

  private constructor(private authorization: string) {}

  static withToken(token: string) {
    return new Client(`Bearer ${encodeURIComponent(token.trim())}`);
  }

  static withPassword(user: string, password: string) {
    const bytes = new TextEncoder().encode(`${user}:${password}`);
    return new Client(`Basic ${btoa(String.fromCharCode(...bytes))}`);
  }

  async run(
    sql: string,
    { params, rowsMax = OWN_ROWS_MAX, signal }: Options = {},
  ): Promise<Result> {
    const body = JSON.stringify({ sql, params });
    const response = await this.fetch("v1/sql?types=true", { method: "POST", body, signal });
    return readResult(response.body!, rowsMax);
  }

  /** Runs a statement of the console's own. It waits out a rate limit, which counts by the second. */
  async ask(sql: string, options?: Options): Promise<Result> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.run(`${OWN_MARK} ${sql}`, options);
      } catch (error) {
        if ((error as Problem).code !== "rate_limited" || attempt === ATTEMPTS_MAX) throw error;
        await new Promise((resume) => setTimeout(resume, 1000 * (1 + Math.random())));
      }
    }
  }

  async list(sql: string, options?: Options): Promise<Fields[]> {
    return fieldsOf(await this.ask(sql, options));
  }

  async metrics(signal: AbortSignal): Promise<string> {
    return (await this.fetch("metrics", { signal })).text();
  }

  private async fetch(path: string, request: RequestInit): Promise<Response> {
    const headers = { authorization: this.authorization };
    // Without `omit`, the browser answers a 401 with a password box of its own.
    const response = await fetch(path, {
      ...request,
      headers,
      credentials: "omit",
      cache: "no-store",
    }).catch(() => {
      throw new Problem("unreachable", "The server did not answer. Check that it is running.");
    });
    if (response.ok) return response;
    const error = (await response.json().catch(() => null))?.error;
    const problem = new Problem(
      error?.code ?? "failed",
      error?.message ?? `The answer had status ${response.status}.`,
    );
    if (response.status === 401) this.onUnauthenticated(problem);
    throw problem;
  }
}
