// Finds and makes elements. A string that is given as a child is always text.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#i-${name}`);
  return svg;
}

export function iconButton(name, ariaLabel, onclick) {
  return element("button", { type: "button", className: "icon", ariaLabel, onclick }, icon(name));
}

export function titledButton(name, label, onclick) {
  return Object.assign(iconButton(name, label, onclick), { title: label });
}

/** Shows a dialog that Escape does not dismiss, and gives the function that does. */
export function showInsistently(dialog) {
  dialog.onclose = () => dialog.open || dialog.showModal();
  dialog.showModal();
  return () => {
    dialog.onclose = null;
    dialog.close();
  };
}

export function fileChip(name, ...controls) {
  return element("li", { title: name }, icon("file"), element("bdi", {}, name), ...controls);
}
