// Light or dark: the system's, until the user chooses.

import { computed, effect, signal } from "@preact/signals";
import { Stored } from "./storage";

const stored = new Stored<boolean>("dark");
const system = matchMedia("(prefers-color-scheme: dark)");
const [chosen, preferred] = [signal(stored.read()), signal(system.matches)];
system.addEventListener("change", () => (preferred.value = system.matches));

export const isDark = computed(() => chosen.value ?? preferred.value);

export function toggleTheme() {
  chosen.value = !isDark.value;
  stored.write(chosen.value);
}

effect(() => {
  document.documentElement.style.colorScheme = isDark.value ? "dark" : "light";
});
