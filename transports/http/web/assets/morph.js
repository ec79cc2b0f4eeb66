// Makes nodes on the page look like freshly rendered ones, while they stay the same nodes.
//
// A node that was replaced would lose a click in progress, its scroll, the focus and a selection.

/** `old` are the last children of `parent`. Gives the nodes that now stand for `fresh`. */
export function morph(parent, old, fresh) {
  for (const node of old.slice(fresh.length)) node.remove();
  return fresh.map((node, index) => {
    const kept = old[index];
    if (kept?.nodeName === node.nodeName) return update(kept, node);
    if (kept) kept.replaceWith(node);
    else parent.append(node);
    return node;
  });
}

function update(kept, fresh) {
  if (kept instanceof Text) {
    if (fresh.data.startsWith(kept.data)) kept.appendData(fresh.data.slice(kept.length));
    else kept.data = fresh.data;
  } else if (kept.nodeName !== "BUTTON" && !kept.isEqualNode(fresh)) {
    for (const name of kept.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) kept.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
    }
    morph(kept, [...kept.childNodes], [...fresh.childNodes]);
  }
  return kept;
}
