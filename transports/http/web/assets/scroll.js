// Keeps the latest message in view, unless the reader has scrolled up.

import { byId } from "./dom.js";

const NEAR_PX = 48;
const scroller = byId("scroller");
let following = true;
let lastTop = 0;

export function followLatest() {
  following = true;
  byId("latest").hidden = true;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

/** Makes a change above `node`, which stays where it is on the screen. */
export function keepingInPlace(node, change) {
  const top = node.getBoundingClientRect().top;
  change();
  scroller.scrollTop += node.getBoundingClientRect().top - top;
  lastTop = scroller.scrollTop;
}

/** Scrolls `node` to this distance from the top of the window, and stays there. */
export function holdAt(node, top) {
  following = false;
  scroller.scrollTop += node.getBoundingClientRect().top - top;
  lastTop = scroller.scrollTop;
  scroller.onscroll();
}

scroller.onscroll = () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  const below = scrollHeight - scrollTop - clientHeight;
  if (scrollTop < lastTop && below > 1) following = false;
  else if (below < NEAR_PX) following = true;
  lastTop = scrollTop;
  byId("latest").hidden = following;
};
// A card that the reader opens should stay where it is.
scroller.addEventListener("click", (event) => {
  if (event.target.closest("details:not([open]) > summary")) following = false;
});
byId("latest").onclick = followLatest;

const observer = new ResizeObserver(() => following && followLatest());
observer.observe(byId("thread"));
observer.observe(scroller);
