import type { LucideIcon } from "lucide-preact";

export function IconButton({
  Icon,
  label,
  onClick,
}: {
  Icon: LucideIcon;
  label: string;
  onClick: () => void;
}) {
  return (
    <button class="icon" title={label} aria-label={label} onClick={onClick}>
      <Icon />
    </button>
  );
}
