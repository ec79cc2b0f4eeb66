// Shows the files of a message or a reply: images in place, and each as a download.
//
// A file's address needs the caller's key, which neither an image nor a link can send. So the page
// fetches it, and hands the browser the bytes.

import { element, icon } from "./dom.js";
import { showError } from "./notices.js";

/** Not SVG, which is a document and can hold a script. */
const IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const SAVING_MS = 60_000;
const loaders = new WeakMap();
const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    observer.unobserve(target);
    loaders.get(target)();
  }
});

/** Each is a `File` that was chosen here, or one that the API lists, whose id `read` takes. */
export function fileList(files, read) {
  return element("ul", { className: "files", ariaLabel: "Files" }, ...files.map((f) => item(f, read)));
}

function item(file, read) {
  const name = file.name ?? file.filename;
  const content = file instanceof File ? async () => file : read && file.id && (() => read(file.id));
  const label = [icon("file"), element("bdi", {}, name)];
  if (!content) return element("li", { title: name }, ...label);
  const size = file.size > 0 && element("small", {}, sizeOf(file.size));
  const button = element("button", { title: name, ariaLabel: `Download ${name}` }, ...label, size);
  button.onclick = (event) => event.detail < 2 && save(name, content);
  const row = element("li", { className: "download" }, button);
  if (IMAGES.includes(file.type ?? file.mime_type)) {
    // One that cannot be shown stays a download, which then says what is wrong.
    loaders.set(row, () => showImage(row, name, content).catch(() => {}));
    observer.observe(row);
  }
  return row;
}

async function showImage(row, name, content) {
  const image = element("img", { alt: name, src: URL.createObjectURL(await content()) });
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  row.classList.add("picture");
  row.prepend(image);
}

async function save(name, content) {
  try {
    // As plain bytes, it can never be opened as a page of this site.
    const bytes = new Blob([await content()], { type: "application/octet-stream" });
    const href = URL.createObjectURL(bytes);
    element("a", { href, download: name.split("/").at(-1) }).click();
    setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
  } catch (error) {
    showError(`${name} was not downloaded. ${error.message}`, () => save(name, content));
  }
}

function sizeOf(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 999_500 ? `${Math.round(bytes / 1000)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}
