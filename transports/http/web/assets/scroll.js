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

export const bringToTop = (node) => holdAt(node, scroller.getBoundingClientRect().top + NEAR_PX);

scroller.onscroll = () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  const below = scrollHeight - scrollTop - clientHeight;
  if (scrollTop < lastTop && below > 1) following = false;
  else if (below < NEAR_PX) following = true;
  lastTop = scrollTop;
  byId("latest").hidden = following;
};
// A fold that the reader opens moves only as far as it takes to show what it holds.
scroller.addEventListener("click", (event) => {
  const fold = event.target.closest("details:not([open]) > summary")?.parentNode;
  if (!fold) return;
  following = false;
  // Near the end of a reply that is growing, any scroll would begin to follow it again.
  if (fold.closest('[aria-busy="true"]')) return;
  fold.addEventListener("toggle", () => fold.scrollIntoView({ block: "nearest" }), { once: true });
});
byId("latest").onclick = followLatest;

const observer = new ResizeObserver(() => following && followLatest());
observer.observe(byId("thread"));
observer.observe(scroller);
