// Which of the server's agents the page talks to, and the switch between them.

import { byId, element, icon } from "./dom.js";

/** Empty for the first agent, whose routes need no name. */
export let addressedAgent = inAddress();

function inAddress() {
  return new URLSearchParams(location.search).get("agent") ?? "";
}

/** The page does not load again for another agent, which would lose the drafts' files. */
export function whenSwitched(start) {
  const follow = () => {
    if (addressedAgent === inAddress()) return;
    addressedAgent = inAddress();
    start();
  };
  addEventListener("popstate", follow);
  byId("agents").onclick = (event) => {
    const link = event.target.closest("a");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    byId("switch").open = false;
    if (link.ariaCurrent) return byId("switch").firstElementChild.focus();
    history.pushState(null, "", link.href);
    follow();
  };
}

byId("switch").onkeydown = (event) => {
  if (event.key !== "Escape" || !byId("switch").open) return;
  // The key must neither stop a reply nor close a phone's drawer.
  event.stopPropagation();
  event.preventDefault();
  byId("switch").open = false;
  byId("switch").firstElementChild.focus();
};

/** Takes the list of `GET /agents`, and gives the name of the page's agent, if it is there. */
export function showAgents(agents) {
  const current = addressedAgent ? agents.find(({ name }) => name === addressedAgent) : agents[0];
  for (const node of document.querySelectorAll("[data-agent]")) {
    node.textContent = current?.name ?? "Choose an agent";
  }
  const hasChoice = agents.length > 1 || !current;
  byId("brand").hidden = hasChoice;
  byId("switch").hidden = !hasChoice;
  byId("switch").open = !current;
  const items = agents.map((agent, place) => item(agent, place === 0, agent === current));
  byId("agents").replaceChildren(...items);
  return current?.name;
}

function item({ name, description }, isFirst, isCurrent) {
  const href = isFirst ? location.pathname : `?${new URLSearchParams({ agent: name })}`;
  const link = element(
    "a",
    { href, title: description, ariaCurrent: isCurrent ? "true" : null },
    element("bdi", {}, name),
    isCurrent && icon("check"),
    description && element("small", { dir: "auto" }, description),
  );
  return element("li", {}, link);
}
