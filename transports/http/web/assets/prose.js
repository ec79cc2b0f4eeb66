// Shows Markdown as it arrives, with work in proportion to its length.
//
// A block that is complete is rendered once and left alone. Only the open block at the end is
// rendered again, at most once a frame. Once that block is long, it is rendered again only when it
// has grown by a fraction, and the text in between is appended as it is.

import { element } from "./dom.js";
import { renderMarkdown, splitBlocks } from "./markdown.js";
import { morph } from "./morph.js";

const LONG_BLOCK = 3000;
const GROWTH = 1.1;

export class Prose {
  node = element("div", { className: "prose" });
  source = "";
  #open = "";
  #unshown = "";
  #openNodes = [];
  #renderedLength = 0;
  #frame = 0;

  append(text) {
    this.source += text;
    this.#unshown += text.replaceAll("\r", "");
    this.#frame ||= requestAnimationFrame(() => this.#show());
  }

  /** Renders the whole, since a later line, such as a link's definition, can change a block. */
  finish() {
    cancelAnimationFrame(this.#frame);
    morph(this.node, [...this.node.childNodes], rendered(this.source));
  }

  #show() {
    const text = this.#unshown;
    this.#frame = 0;
    this.#unshown = "";
    this.#open += text;
    if (this.#renderedLength > LONG_BLOCK && this.#open.length < this.#renderedLength * GROWTH) {
      const last = this.node.lastElementChild;
      (last?.querySelector(":scope > pre > code, :scope > li:last-child") ?? last)?.append(text);
    } else {
      this.#renderOpen();
    }
  }

  #renderOpen() {
    const blocks = splitBlocks(this.#open);
    // Until its first line is whole, the last block may turn out to belong to the one before.
    const closed = blocks.slice(0, blocks.at(-1)?.includes("\n") ? -1 : -2).join("");
    let final = [];
    if (closed && this.#open.startsWith(closed)) {
      final = rendered(closed);
      this.#open = this.#open.slice(closed.length);
    }
    const fresh = [...final, ...rendered(this.#open)];
    this.#openNodes = morph(this.node, this.#openNodes, fresh).slice(final.length);
    this.#renderedLength = this.#open.length;
  }
}

function rendered(source) {
  return [...element("div", {}, renderMarkdown(source)).childNodes];
}
