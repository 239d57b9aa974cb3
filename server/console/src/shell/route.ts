// Where the user is, as the URL's fragment has it: #/query, #/tables/public/views or #/monitor.

import { signal } from "@preact/signals";

function read(): string[] {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

export const route = signal(read());
addEventListener("hashchange", () => (route.value = read()));

export function link(...parts: string[]): string {
  return ["#", ...parts.map(encodeURIComponent)].join("/");
}
