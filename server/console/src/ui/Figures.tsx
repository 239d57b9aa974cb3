export type Figure = [title: string, value: string, note?: string];

/** A row of large numbers. */
export function Figures({ figures }: { figures: Figure[] }) {
  return (
    <dl class="figures">
      {figures.map(([title, value, note]) => (
        <div class="card">
          <dt>{title}</dt>
          <dd>
            <b>{value}</b>
            <small>{note}</small>
          </dd>
        </div>
      ))}
    </dl>
  );
}
