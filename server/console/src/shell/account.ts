// Signing in and out. A password stays in memory; only a token is ever stored, and only for the tab.

import { signal } from "@preact/signals";
import { Client, Problem } from "../api/client";
import { quoted } from "../api/names";
import { toMillis } from "../api/result";
import { Stored } from "./storage";

export const STAY_HOURS = 12;
const TOKEN_NAME = /^console_[0-9a-f]{16}$/;

export interface Account {
  client: Client;
  user: string;
}

/** `name` is there if the console made the token, and so should drop it. */
const kept = new Stored<{ token: string; name?: string }>("token", "sessionStorage");

/** Undefined while a kept token is being tried. */
export const account = signal<Account | null | undefined>(undefined);
/** Why the user has to sign in again. */
export const refusal = signal<Error | null>(null);

export async function signInWithPassword(user: string, password: string, stays: boolean) {
  const client = Client.withPassword(user, password);
  const name = await nameOfUser(client);
  kept.write(stays ? await makeToken(client, name) : null);
  enter(client, name);
}

export async function signInWithToken(token: string, name?: string) {
  const client = Client.withToken(token);
  const user = await nameOfUser(client);
  kept.write({ token, name });
  enter(client, user);
}

/** Uses the token of a link such as `fulmar demo --console` prints, or else the tab's own. */
export async function resume() {
  const linked = location.hash.match(/^#token=(.*)/)?.[1];
  if (linked) history.replaceState(null, "", "#/query");
  const known = linked ? { token: linked } : kept.read();
  if (known) await signInWithToken(known.token, known.name).catch(leave);
  else account.value = null;
}

export async function signOut() {
  const [name, client] = [kept.read()?.name, account.value?.client];
  kept.write(null);
  account.value = null;
  // If this fails, the token still expires.
  if (name) await client?.ask(`DROP TOKEN IF EXISTS ${quoted(name)}`).catch(() => {});
}

function enter(client: Client, user: string) {
  client.onUnauthenticated = (problem) => account.value?.client === client && leave(problem);
  refusal.value = null;
  account.value = { client, user };
}

function leave(error: Error) {
  if (error instanceof Problem && error.code === "unauthenticated") kept.write(null);
  refusal.value = error;
  account.value = null;
}

function randomHex(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** A token does not say whose it is, so this query looks itself up. */
async function nameOfUser(client: Client): Promise<string> {
  const sql = `SELECT user_name FROM system.queries WHERE query LIKE '%${randomHex()}%' ORDER BY query_id`;
  return (await client.list(sql))[0].user_name!;
}

async function makeToken(client: Client, user: string) {
  // Expired tokens count towards a user's limit.
  for (const { token_name, expires_at } of await client.list(`SHOW TOKENS FOR ${quoted(user)}`)) {
    if (TOKEN_NAME.test(token_name!) && expires_at && toMillis(expires_at) < Date.now()) {
      await client.ask(`DROP TOKEN IF EXISTS ${quoted(token_name!)}`);
    }
  }
  const name = `console_${randomHex()}`;
  const { rows } = await client.ask(
    `CREATE TOKEN ${quoted(name)} EXPIRES IN '${STAY_HOURS} hours'`,
  );
  return { token: rows[0][0]!, name };
}
