// What the browser remembers. It may refuse, and the console then works without.

export class Stored<T> {
  constructor(
    private key: string,
    private area: "localStorage" | "sessionStorage" = "localStorage",
  ) {}

  read(): T | null {
    try {
      return JSON.parse(window[this.area].getItem(`fulmar.${this.key}`) ?? "null");
    } catch {
      return null;
    }
  }

  write(value: T | null) {
    try {
      window[this.area].setItem(`fulmar.${this.key}`, JSON.stringify(value));
    } catch {
      // It is full, or turned off.
    }
  }
}
