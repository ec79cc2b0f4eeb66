// What the agent remembers of the caller: a dialog that lists the facts, with ways to delete them.

import * as api from "./api.js";
import { byId, element, iconButton } from "./dom.js";
import { moment } from "./wording.js";

const dialog = byId("memory");
const list = byId("facts");
const state = byId("memory-state");

/** Facts outlast the tool that kept them, and can still be deleted. */
export async function offerMemory(tools) {
  const remembers = tools.some((tool) => tool.type === "memory");
  byId("open-memory").hidden = !remembers && !(await api.memory()).facts.length;
}

/** Carries out `change`, and shows the facts that are then left. */
async function showAfter(change) {
  try {
    await change?.();
    const { facts } = await api.memory();
    list.replaceChildren(...facts.map(item));
    byId("forget-all").hidden = !facts.length;
    state.textContent = facts.length
      ? "It is shown these facts in your conversations."
      : "Nothing yet. Ask it to remember something.";
    state.className = "";
  } catch (error) {
    state.textContent = error.message;
    state.className = "refused";
  }
}

function item({ id, text, created_at }, place) {
  const forget = async () => {
    await showAfter(() => api.forget(id));
    const buttons = [byId("close-memory"), ...list.querySelectorAll("button")];
    (buttons[place + 1] ?? buttons.at(-1)).focus();
  };
  const kept = element("time", { dateTime: created_at }, moment(created_at));
  return element(
    "li",
    {},
    element("div", {}, element("p", { dir: "auto" }, text), kept),
    iconButton("bin", `Forget: ${text}`, forget),
  );
}

byId("open-memory").onclick = () => {
  list.replaceChildren();
  byId("forget-all").hidden = true;
  state.textContent = "Loading…";
  dialog.showModal();
  showAfter();
};
byId("close-memory").onclick = () => dialog.close();
byId("forget-all").onclick = () => {
  byId("forget-dialog").returnValue = "";
  byId("forget-dialog").showModal();
};
byId("forget-dialog").onclose = async ({ target }) => {
  if (target.returnValue !== "forget") return;
  await showAfter(api.forgetAll);
  byId("close-memory").focus();
};
