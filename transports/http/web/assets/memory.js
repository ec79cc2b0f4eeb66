// What the agent remembers of the caller: a dialog that lists the facts, with ways to delete them.

import * as api from "./api.js";
import { byId, element, iconButton } from "./dom.js";
import { showError } from "./notices.js";
import { moment } from "./wording.js";

const UNDO_MS = 8000;
const dialog = byId("memory");
const list = byId("facts");
const state = byId("memory-state");
/** The deletions that can still be undone. The server cannot bring a fact back, so they wait. */
const doomed = new Set();
let forgetting;

/** Facts outlast the tool that kept them, and can still be deleted. */
export async function offerMemory(remembers) {
  byId("open-memory").hidden = !remembers && !(await api.memory()).facts.length;
}

/** Carries out `change`, and shows the facts that are then left. */
async function showAfter(change) {
  try {
    forgetDoomed();
    await forgetting;
    await change?.();
    const { facts } = await api.memory();
    list.replaceChildren(...facts.map(item));
    byId("forget-all").hidden = !facts.length;
    state.textContent = facts.length
      ? "It is shown these facts in your conversations."
      : "Nothing yet. Ask it to remember something.";
    state.className = "";
  } catch (error) {
    complain(error);
  }
}

/** A row keeps its place when its fact goes, so that no other bin slides under the pointer. */
function item({ id, text, created_at }) {
  const kept = element("time", { dateTime: created_at }, moment(created_at));
  const row = element("li", {}, element("div", {}, element("p", { dir: "auto" }, text), kept));
  let timer;
  const show = (button, className) => {
    const hadFocus = row.contains(document.activeElement);
    row.className = className;
    row.replaceChildren(row.firstChild, button);
    if (hadFocus) button.focus();
  };
  const forget = async () => {
    clearTimeout(timer);
    doomed.delete(forget);
    undo.ariaDisabled = "true";
    undo.textContent = "Forgotten";
    await api.forget(id).catch((error) => {
      show(bin, "");
      if (dialog.open) complain(error);
      else showError(`“${text}” was not forgotten. ${error.message}`, forget);
    });
  };
  const bin = iconButton("bin", `Forget: ${text}`, () => {
    Object.assign(undo, { ariaDisabled: null, textContent: "Undo" });
    show(undo, "forgotten");
    doomed.add(forget);
    timer = setTimeout(forget, UNDO_MS);
  });
  const undo = element("button", { className: "quiet" });
  undo.onclick = (event) => {
    // The second click of a double click on the bin lands here.
    if (event.detail > 1 || !doomed.delete(forget)) return;
    clearTimeout(timer);
    show(bin, "");
  };
  row.append(bin);
  return row;
}

function complain(error) {
  state.textContent = error.message;
  state.className = "refused";
}

function forgetDoomed() {
  forgetting = Promise.all([forgetting, ...[...doomed].map((forget) => forget())]);
}

dialog.onclose = forgetDoomed;
addEventListener("pagehide", forgetDoomed);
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
