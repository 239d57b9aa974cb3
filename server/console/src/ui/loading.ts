import { useEffect, useState } from "preact/hooks";

/** After a failure, `value` is still the last that was loaded. */
export interface Loaded<T> {
  value?: T;
  error?: Error;
}

/** Loads when `keys` change, and with `everyMs` again and again while the page can be seen. */
export function useLoaded<T>(
  load: (signal: AbortSignal) => Promise<T>,
  keys: unknown[],
  everyMs?: number,
): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  useEffect(() => {
    const stop = new AbortController();
    let timer: number | undefined;
    async function step() {
      if (!everyMs || !document.hidden) {
        const news = await load(stop.signal).then(
          (value) => ({ value, error: undefined }),
          (error: Error) => ({ error }),
        );
        if (stop.signal.aborted) return;
        setLoaded((before) => ({ ...before, ...news }));
      }
      if (everyMs) timer = setTimeout(step, everyMs);
    }
    void step();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, keys);
  return loaded;
}
