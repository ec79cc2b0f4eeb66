// Follows the system's light or dark, unless the user has picked the other.

const STORED = "holodeck.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const toggle = () => document.getElementById("theme");
const system = () => (systemIsDark.matches ? "dark" : "light");
const current = () => localStorage.getItem(STORED) ?? system();

function apply() {
  document.documentElement.style.colorScheme = current();
  toggle().ariaPressed = current() === "dark";
}

toggle().onclick = () => {
  const other = current() === "dark" ? "light" : "dark";
  if (other === system()) localStorage.removeItem(STORED);
  else localStorage.setItem(STORED, other);
  apply();
};
systemIsDark.onchange = apply;
apply();
