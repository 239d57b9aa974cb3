// What stands in for content: an error, a wait, or nothing to show.

import { CircleAlert, type LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { Problem } from "../api/client";

const TITLES: Record<string, string> = {
  syntax: "Syntax error",
  invalid: "Invalid statement",
  forbidden: "Not allowed",
  unauthenticated: "Not signed in",
};

export function ErrorNote({ error, children }: { error: Error; children?: ComponentChildren }) {
  const code = error instanceof Problem ? error.code : "failed";
  return (
    <div class="error" role="alert">
      <b>
        <CircleAlert />{" "}
        {TITLES[code] ?? code.replaceAll("_", " ").replace(/./, (it) => it.toUpperCase())}
      </b>
      <pre>{error.message}</pre>
      {children}
    </div>
  );
}

export function Empty({ Icon, children }: { Icon?: LucideIcon; children: ComponentChildren }) {
  return (
    <div class="empty">
      {Icon && <Icon />}
      {children}
    </div>
  );
}

export function Waiting({ children }: { children?: ComponentChildren }) {
  return (
    <Empty>
      <span class="spinner" role="progressbar" aria-label="Waiting" />
      {children}
    </Empty>
  );
}
