// Gives the page the title, colour and starters of its agent's `web` section.

import { byId, element } from "./dom.js";

/** Takes the agent's entry in `GET /agents`. `send` is given the text of a starter. */
export function showAppearance({ title, colour, starters = [] }, send) {
  if (title) for (const node of document.querySelectorAll("[data-agent]")) node.textContent = title;
  if (title) byId("welcome").querySelector("h2").replaceChildren(element("bdi", {}, title));
  if (colour) document.documentElement.style.setProperty("--brand", colour);
  document.documentElement.classList.toggle("branded", Boolean(colour));
  const buttons = starters.map((text) =>
    element("li", {}, element("button", { dir: "auto", onclick: () => send(text) }, text)),
  );
  byId("starters").replaceChildren(...buttons);
}
