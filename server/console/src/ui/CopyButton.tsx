import { Check, Copy } from "lucide-preact";
import { useState } from "preact/hooks";
import { IconButton } from "./IconButton";

const CONFIRMATION_MS = 1200;

export function CopyButton({ label, text }: { label: string; text: () => string }) {
  const [isDone, setDone] = useState(false);
  function onClick() {
    setDone(copy(text()));
    setTimeout(() => setDone(false), CONFIRMATION_MS);
  }
  return <IconButton Icon={isDone ? Check : Copy} label={label} onClick={onClick} />;
}

/** `navigator.clipboard` is missing on a page that came without TLS from another machine. */
export function copy(text: string): boolean {
  const fill = (event: ClipboardEvent) => {
    event.preventDefault();
    event.clipboardData!.setData("text/plain", text);
  };
  document.addEventListener("copy", fill);
  const isDone = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return isDone;
}
