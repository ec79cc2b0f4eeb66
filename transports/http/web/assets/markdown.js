// Turns a model's Markdown into elements that can do nothing but be read.
//
// There are three guards: HTML in the source stays text, the sanitiser passes only the tags below,
// and the page's content security policy stops whatever else would run or load.

import { copyButton } from "./clipboard.js";
import { element } from "./dom.js";
import hljs from "./vendor/highlight.min.js";
import { Marked, Tokenizer } from "./vendor/marked.esm.js";
import "./vendor/purify.min.js";

const LONGEST_HIGHLIGHTED = 20_000;
const LONGEST_UNBROKEN_CELL = 24;
const TAGS = `a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong
  table tbody td th thead tr ul`.split(/\s+/);
const OPENED = /^(?:https?:\/\/|mailto:|tel:)/i;
const UNSPACED = /[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{scx=Hang}\uff00-\uffef]/u;
/** It stands in for a tab, which marked would turn into spaces inside a list. */
const TAB = "\ufdd0";
const STRICT = { RETURN_DOM_FRAGMENT: true, ALLOW_ARIA_ATTR: false, ALLOW_DATA_ATTR: false };
const PROSE = {
  ...STRICT,
  ALLOWED_TAGS: TAGS,
  ALLOWED_ATTR: ["align", "class", "href", "start", "value"],
  ADD_URI_SAFE_ATTR: ["align", "start", "value"],
  ALLOWED_URI_REGEXP: OPENED,
};
const CODE = { ...STRICT, ALLOWED_TAGS: ["span"], ALLOWED_ATTR: ["class"] };

const marked = new Marked({
  breaks: true,
  extensions: [
    {
      // A backslash in a path or a formula escapes nothing.
      name: "backslash",
      level: "inline",
      tokenizer(source, before) {
        if (source[0] !== "\\") return;
        const said = before.at(-1)?.type === "text" ? before.at(-1).raw.slice(-100) : "";
        const isPath = /(?:\b[A-Z]:|\\\S*|[%~.])$/i.test(said);
        const [raw] = (isPath ? /^\\[^\s`]/ : /^\\(?:\\|\.\w|[(){}])/).exec(source) ?? [];
        return raw && { type: "text", raw, text: raw };
      },
    },
  ],
  tokenizer: {
    // To marked, `undefined` is no match and `false` asks for its own rule. Tables need <br>.
    html: () => undefined,
    tag: (source) => (/^<br ?\/?>/i.test(source) ? false : undefined),
    // The rest keep what Markdown would swallow: the signs in `10~20` and `2*3*4`, and spare cells.
    del: (source) => (source.startsWith("~~") ? false : undefined),
    emStrong(source, _, before) {
      const [raw] = (/[A-Za-z\d)]/.test(before) && /^\*(?!\*)|^\*\*(?=[\d(-])/.exec(source)) || [];
      const literal = raw ?? /^__\w+__/.exec(source)?.[0];
      if (literal) return { type: "text", raw: literal, text: literal };
      // Markdown wants a space beside the marks of `**注意：**请看`, where that script has none.
      const [bold, text] = /^\*\*([^\s*][^*\n`]*)(?<!\s)\*\*(?!\*)/.exec(source) ?? [];
      if (!bold || !UNSPACED.test(before + text + source.charAt(bold.length))) return false;
      return { type: "strong", raw: bold, text, tokens: this.lexer.inlineTokens(text) };
    },
    table(source) {
      const table = Tokenizer.prototype.table.call(this, source);
      const fits = (line) => cellsIn(line) <= table.header.length;
      return table?.raw.split("\n").every(fits) ? table : undefined;
    },
  },
  renderer: {
    def({ raw }) {
      return `<p>${this.parser.parseInline(marked.Lexer.lexInline(raw.trim(), marked.defaults))}</p>`;
    },
    /** A browser counts on from the first number, which is right only if they are all the same. */
    list({ ordered, items }) {
      const numbers = items.map(({ raw }) => Number.parseInt(raw, 10));
      if (!ordered || numbers.every((n, at) => n === numbers[0] || n === numbers[0] + at)) return false;
      const item = (each, at) => this.listitem(each).replace("<li", `<li value="${numbers[at]}"`);
      return `<ol>${items.map(item).join("")}</ol>`;
    },
    /** A target that is not to be opened, such as a file's name, is still a source. */
    link({ href, text, tokens }) {
      if (!href || href === text || OPENED.test(href) || /^(?:#|data:)/i.test(href)) return false;
      return this.parser.parseInline([...tokens, { type: "text", raw: href, text: ` (${href})` }]);
    },
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    image({ href, text }) {
      const label = `Image: ${text || href}`;
      return this.link({ href, text: label, tokens: [{ type: "text", raw: label, text: label }] });
    },
  },
});

/** The source of each top-level block, with the blank lines that follow it. */
export function splitBlocks(source) {
  const blocks = [];
  try {
    for (const { type, raw } of marked.lexer(source)) {
      blocks.push(type === "space" && blocks.length ? blocks.pop() + raw : raw);
    }
  } catch {
    return [source];
  }
  return blocks;
}

export function renderMarkdown(source) {
  let html;
  try {
    html = marked.parse(withTabsKept(source)).replaceAll(TAB, "\t");
  } catch {
    // Thousands of nested quotes overflow the parser's stack.
    return element("p", { className: "verbatim" }, source);
  }
  const fragment = DOMPurify.sanitize(html, PROSE);
  const each = (selector, change) => fragment.querySelectorAll(selector).forEach(change);
  each(":not(pre) > [class]", (node) => node.removeAttribute("class"));
  each("p, li, h1, h2, h3, h4, h5, h6", (node) => (node.dir = "auto"));
  each("a", openElsewhere);
  each("pre > code", frameCode);
  each("table", (table) => (table.tabIndex = 0));
  each("th, td", (cell) => {
    if (cell.textContent.length > LONGEST_UNBROKEN_CELL) cell.className = "wordy";
  });
  return fragment;
}

export function highlight(code, language) {
  if (code.length > LONGEST_HIGHLIGHTED || !hljs.getLanguage(language)) return code;
  return DOMPurify.sanitize(hljs.highlight(code, { language }).value, CODE);
}

/** Only in fenced code, and not in the margin that says which list or quote that belongs to. */
function withTabsKept(source) {
  if (!source.includes("\t")) return source;
  let fence, margin;
  const kept = (line) => {
    const [, before, marks, after] = /^((?:[\s>]|[-*+]\s|\d+[.)]\s)*)(`{3,}|~{3,})(.*)/.exec(line) ?? [];
    if (!fence) {
      if (marks && !after.includes("`")) [fence, margin] = [marks, before.replace(/[^\s>]/g, " ")];
    } else if (marks?.startsWith(fence) && !after.trim()) {
      fence = null;
    } else {
      const start = line.startsWith(margin) ? margin.length : line.search(/[^\s>]|$/);
      return line.slice(0, start) + line.slice(start).replaceAll("\t", TAB);
    }
    return line;
  };
  return source.split("\n").map(kept).join("\n");
}

function cellsIn(line) {
  return line.replace(/\\./g, "x").replace(/^\s*\||[|\s]+$/g, "").split("|").length;
}

function openElsewhere(link) {
  if (!link.href) return link.replaceWith(...link.childNodes);
  Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
}

function frameCode(code) {
  const language = /^language-([\w+#.-]{1,24})$/.exec(code.className)?.[1] ?? "";
  const text = code.textContent.replace(/\n$/, "");
  const shown = element("code", {}, highlight(text, language));
  const copy = copyButton("Copy code", () => shown.textContent);
  code.parentNode.replaceWith(
    element(
      "div",
      { className: "code" },
      element("div", {}, element("span", {}, language), copy),
      element("pre", { tabIndex: 0 }, shown),
    ),
  );
}
