// The button above the first turn shown. It presses itself when the reader scrolls near it.

import { byId, element } from "./dom.js";
import { showError } from "./notices.js";

const LABEL = "Show earlier messages";

export class Earlier {
  node = element("button", { className: "quiet earlier", hidden: true }, LABEL);
  #load;
  #isLoading = false;
  #observer = new IntersectionObserver(
    (entries) => entries.at(-1).isIntersecting && this.press(),
    { root: byId("scroller"), rootMargin: "400px 0px 0px" },
  );

  constructor(load) {
    this.#load = load;
    this.node.onclick = () => this.press();
  }

  set isOffered(offered) {
    if (!offered && document.activeElement === this.node) byId("scroller").focus();
    this.node.hidden = !offered;
    // Observing anew reports anew, which fills a screen that one page does not.
    this.#observer.disconnect();
    if (offered) requestAnimationFrame(() => this.#observer.observe(this.node));
  }

  async press() {
    if (this.#isLoading) return;
    this.#isLoading = true;
    this.node.textContent = "Loading…";
    try {
      await this.#load();
    } catch (error) {
      if (this.node.isConnected) showError(error.message, () => this.press());
    } finally {
      this.#isLoading = false;
      this.node.textContent = LABEL;
    }
  }
}
