import type { ComponentChildren } from "preact";

/** The `wide` column takes the room that is left. */
export type ListColumn<T> = [
  title: string,
  show: (item: T) => ComponentChildren,
  look?: "number" | "wide",
];

interface Props<T> {
  items: T[];
  columns: ListColumn<T>[];
  /** Keeps a row's buttons with their item when the list changes. */
  keyOf?: (item: T) => unknown;
}

/** A short table. Results go in a `Grid`. */
export function List<T>({ items, columns, keyOf }: Props<T>) {
  return (
    <div class="scroll">
      <table class="list">
        <thead>
          <tr>
            {columns.map(([title, , look]) => (
              <th class={look}>{title}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {items.map((item) => (
            <tr key={keyOf?.(item)}>
              {columns.map(([, show, look]) => (
                <td class={look}>{show(item)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
