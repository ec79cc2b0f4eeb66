// Gathers the files for the next message, from the button, a paste or a drop.

import { byId, fileChip, iconButton } from "./dom.js";
import { announce, showError } from "./notices.js";

// The server's limits. It hangs up on an upload past them, and a browser then hides the reason.
const MAX_FILES = 10;
const MAX_FILE_MB = 50;
const MAX_TOTAL_MB = 100;
const MB = 1024 * 1024;

export class Attachments {
  files = [];
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    const picker = byId("picker");
    byId("attach").onclick = () => picker.click();
    picker.onchange = () => {
      this.#add(picker.files);
      picker.value = "";
    };
    byId("message").onpaste = (event) => {
      const { files, types } = event.clipboardData;
      // A spreadsheet or a word processor copies a picture of the text along with the text.
      if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
      event.preventDefault();
      this.#add(files);
    };
    for (const type of ["dragover", "dragleave", "drop"]) {
      document.addEventListener(type, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        byId("composer").classList.toggle("dropping", type === "dragover");
        if (type === "drop") this.#add(event.dataTransfer.files);
      });
    }
  }

  set(files) {
    this.files = files;
    byId("attached").replaceChildren(...files.map((file) => this.#chip(file)));
    this.#onChange();
  }

  remove(files) {
    this.set(this.files.filter((file) => !files.includes(file)));
  }

  #add(files) {
    for (const file of files) {
      const refusal = this.#refusal(file);
      if (refusal) {
        showError(`${file.name} was not attached: ${refusal}.`);
      } else {
        this.set([...this.files, file]);
        announce(`Attached ${file.name}.`);
      }
    }
  }

  #refusal(file) {
    const total = this.files.reduce((sum, other) => sum + other.size, file.size);
    if (!file.size) return "it is empty";
    if (file.size > MAX_FILE_MB * MB) return `it is larger than ${MAX_FILE_MB} MB`;
    if (this.files.length === MAX_FILES) return `a message takes at most ${MAX_FILES} files`;
    if (total >= MAX_TOTAL_MB * MB) return `a message takes at most ${MAX_TOTAL_MB} MB`;
    return null;
  }

  #chip(file) {
    const remove = () => {
      this.remove([file]);
      byId("message").focus();
    };
    return fileChip(file.name, iconButton("close", `Remove ${file.name}`, remove));
  }
}
