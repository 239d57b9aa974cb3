// Readings of /metrics, and the rates and quantiles between two of them.

export class Reading {
  private samples: { name: string; labels: string; value: number }[];

  constructor(
    text: string,
    readonly at: number,
  ) {
    const lines = text.matchAll(/^fulmar_(\w+)(\{.*\})? (\S+)$/gm);
    this.samples = Array.from(lines, ([, name, labels = "", value]) => ({
      name,
      labels,
      value: Number(value),
    }));
  }

  /** Over the series that have the label, such as `state="failed"`. */
  sum(name: string, label = ""): number {
    const series = this.samples.filter((it) => it.name === name && it.labels.includes(label));
    return series.reduce((sum, { value }) => sum + value, 0);
  }

  /** For each second since `before`. Null if the server has started again. */
  rate(before: Reading, name: string, label?: string): number | null {
    const added = this.sum(name, label) - before.sum(name, label);
    return added < 0 ? null : (added * 1e3) / (this.at - before.at);
  }

  /** Of the statements since `before`, estimated as Prometheus does. Null if there were none. */
  latencyMs(before: Reading, quantile: number): number | null {
    const name = "statement_seconds_bucket";
    const bounds = new Set(
      this.samples.filter((it) => it.name === name).map((it) => it.labels.match(/le="(.*?)"/)![1]),
    );
    const upTo = (bound: string) => this.rate(before, name, `le="${bound}"`) ?? 0;
    const rank = quantile * upTo("+Inf");
    if (!rank) return null;
    let [lower, below] = [0, 0];
    for (const bound of bounds) {
      const [upper, count] = [Number(bound), upTo(bound)];
      if (bound === "+Inf") break;
      if (count >= rank)
        return 1e3 * (lower + ((upper - lower) * (rank - below)) / (count - below));
      [lower, below] = [upper, count];
    }
    return 1e3 * lower;
  }
}
