// Adds a chat bubble to a site. The chat is the server's own page, in a frame that loads when opened.
//
// The frame keeps nothing, since a browser may deny it storage. The site's own storage holds the
// visitor's token, and never a signed-in user's.
((settings) => {
  const script = document.currentScript;
  if (!settings.origins.includes(location.origin)) {
    return console.warn(`HoloDeck: add ${location.origin} to web.origins to show the chat here.`);
  }
  const source = new URL(script.src);
  const address = new URL(`widget${source.search}`, source);
  const VISITOR = `holodeck.visitor:${address}`;
  const OPEN = `holodeck.open:${address}`;
  const PHONE = "(max-width:30rem),(max-height:30rem)";
  const STYLE = `:host{all:initial}[hidden]{display:none}
button,iframe{position:fixed;z-index:2147483000;right:20px;border:0;box-shadow:0 6px 28px #0004}
button{bottom:20px;width:56px;height:56px;padding:15px;border-radius:50%;cursor:pointer;
background:${settings.colour};color:${settings.ink}}
button:focus-visible{outline:2px solid #fff;box-shadow:0 0 0 4px #000}
svg{display:block;fill:none;stroke:currentColor;stroke-width:2;stroke-linejoin:round}
iframe{bottom:88px;width:400px;height:min(660px,100dvh - 108px);border-radius:16px;
color-scheme:light dark;background:Canvas}
@media ${PHONE}{iframe{inset:0;width:100%;height:100%;border-radius:0}}
@media print{:host{display:none}}`;

  const spare = {};
  /** Reads or writes a value, which lasts only for this page if storage is denied. */
  function kept(storage, name, value) {
    if (value !== undefined) spare[name] = value;
    try {
      if (value === undefined) return window[storage].getItem(name);
      value ? window[storage].setItem(name, value) : window[storage].removeItem(name);
    } catch {
      return spare[name];
    }
  }

  const host = document.createElement("holodeck-widget");
  const root = host.attachShadow({ mode: "open" });
  const button = root.appendChild(document.createElement("button"));
  const add = (parent, tag) =>
    parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  const path = add(add(button, "svg"), "path");
  path.parentNode.setAttribute("viewBox", "0 0 24 24");
  root.adoptedStyleSheets = [new CSSStyleSheet()];
  root.adoptedStyleSheets[0].replaceSync(STYLE);
  let frame, isOpen, token, wantsFocus;

  const tell = (message) => frame?.contentWindow?.postMessage(message, address.origin);

  function show(open, byUser) {
    const hadFrame = frame;
    isOpen = open;
    wantsFocus = open && byUser;
    if (open && !frame) {
      const properties = { src: address, title: settings.title, allow: "clipboard-write" };
      frame = root.appendChild(Object.assign(document.createElement("iframe"), properties));
    }
    if (frame) frame.hidden = !open;
    button.ariaLabel = `${open ? "Close" : "Open"} chat: ${settings.title}`;
    button.ariaExpanded = open;
    path.setAttribute("d", open ? "m5 9 7 7 7-7" : "M3 4h18v13H9l-6 4z");
    if (!byUser) return;
    kept("sessionStorage", OPEN, open ? "1" : "");
    (open ? frame : button).focus();
    if (open && hadFrame) tell({ type: "focus" });
  }

  function startAfresh() {
    frame?.remove();
    frame = null;
    show(isOpen);
  }

  function readToken() {
    const before = token;
    token = script.dataset.token?.trim() || "";
    if (token) kept("localStorage", VISITOR, "");
    if (token === before) return;
    // Only the server knows whether a new token is the same user's.
    token && before ? tell({ type: "token", token }) : startAfresh();
  }

  addEventListener("message", ({ source, origin, data }) => {
    if (origin !== address.origin || source !== frame?.contentWindow) return;
    if (data.type === "close") show(false, true);
    if (data.type === "visitor" && !token) kept("localStorage", VISITOR, data.token);
    if (data.type === "ready") {
      tell({ type: "start", token, visitor: kept("localStorage", VISITOR), wantsFocus });
      wantsFocus = false;
    }
  });
  addEventListener("storage", ({ key }) => token || (key && key !== VISITOR) || startAfresh());
  // Back can bring back a whole page as it was, whoever has signed in since.
  addEventListener("pageshow", (event) => event.persisted && startAfresh());
  new MutationObserver(readToken).observe(script, { attributes: true });
  button.onclick = () => show(!isOpen, true);
  // On a phone, an open chat would cover each page that the user goes to.
  isOpen = Boolean(kept("sessionStorage", OPEN)) && !matchMedia(PHONE).matches;
  readToken();
  const place = () => document.body.append(host);
  document.body ? place() : addEventListener("DOMContentLoaded", place);
})(SETTINGS);
