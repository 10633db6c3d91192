// The player in Load Transparent Video and Save Transparent Video, and the loader's upload button.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const LOAD = "HVDM_LoadTransparentVideo";
const SAVE = "HVDM_SaveTransparentVideo";
const BACKDROPS = {
  checkerboard: "repeating-conic-gradient(#999 0 25%, #ccc 0 50%) 0 0 / 16px 16px",
  black: "#000",
  white: "#fff",
};
// Formats shown as they were saved. The server makes a preview of any other. Safari drops a WebM's alpha.
const AS_SAVED = { mp4: "video", webp: "img", apng: "img", gif: "img" };
if (!navigator.vendor.startsWith("Apple")) AS_SAVED.webm = "video";

const STYLE = `
.hvdm-player { display: flex; flex-direction: column; gap: 4px; height: 100%; min-height: 200px; overflow: hidden;
  font: 11px sans-serif; color: var(--input-text, #ddd); }
.hvdm-stage { position: relative; flex: 1; min-height: 0; border-radius: 4px; overflow: hidden; }
.hvdm-stage > * { position: absolute; width: 100%; height: 100%; object-fit: contain; }
.hvdm-bar { display: flex; align-items: center; gap: 4px; }
.hvdm-bar button { flex: none; width: 18px; height: 18px; padding: 0; border: 1px solid #777; border-radius: 3px;
  cursor: pointer; }
.hvdm-bar button[aria-pressed="true"] { border: 2px solid #64b5f6; }
.hvdm-facts { flex: 1; overflow: hidden; white-space: nowrap; text-overflow: ellipsis; }
.hvdm-bar a { color: inherit; }
.hvdm-notes { max-height: 45%; overflow: auto; color: var(--error-text, #f90); }
.hvdm-notes:empty { display: none; }`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

class Player {
  constructor(node) {
    this.node = node;
    this.stage = element("div", { className: "hvdm-stage" });
    this.facts = element("span", { className: "hvdm-facts" });
    this.link = element("a", { textContent: "Download", hidden: true });
    this.notes = element("div", { className: "hvdm-notes" });
    this.buttons = Object.entries(BACKDROPS).map(([name, background]) => {
      const button = element("button", { name, title: `Show over ${name}`, onclick: () => this.paint(name) });
      button.style.background = background;
      return button;
    });
    const bar = element("div", { className: "hvdm-bar" }, ...this.buttons, this.facts, this.link);
    this.root = element("div", { className: "hvdm-player" }, this.stage, bar, this.notes);
    // The frontends disagree on where this flag lives. Either way the player stays out of workflows and prompts.
    const options = { serialize: false, hideInPanel: true, getMinHeight: () => 220 };
    node.addDOMWidget("player", "hvdm_player", this.root, options).serialize = false;
    node.setSize([Math.max(node.size[0], 320), node.computeSize()[1] + 60]);
    this.paint();
  }

  paint(name = this.node.properties.backdrop) {
    if (!Object.hasOwn(BACKDROPS, name)) name = "checkerboard";
    this.node.properties.backdrop = name;
    this.stage.style.background = BACKDROPS[name];
    for (const button of this.buttons) button.setAttribute("aria-pressed", button.name === name);
  }

  /** `file` is a name as the loader takes it. `saved` is what the save node reported, if it made the file. */
  async show(file, premultiplied, saved) {
    const query = (this.query = new URLSearchParams({ file, premultiplied }));
    this.stage.replaceChildren();
    this.facts.textContent = this.notes.textContent = "";
    this.link.hidden = true;
    const info = await api.fetchApi(`/hvdm/info?${query}`).then(
      (response) => response.json(),
      () => ({ error: "ComfyUI did not answer." }),
    );
    if (query !== this.query) return; // Another file was chosen meanwhile.
    this.notes.textContent = info.error ?? saved?.notes.join(" ") ?? "";
    if (info.error) return;
    const frames = info.frames === 1 ? "still" : `${info.frames} frames, ${+info.fps.toFixed(2)} fps`;
    const facts = `${info.width}×${info.height}, ${frames}, ${info.has_alpha ? "alpha" : "opaque"}`;
    Object.assign(this.facts, { textContent: facts, title: `${file}: ${facts}` });

    // ComfyUI reuses a name once its file is deleted, so the browser must not answer from its cache.
    const preview = () => element("img", { src: api.apiURL(`/hvdm/preview?${query}&at=${Date.now()}`) });
    if (!saved) return this.stage.replaceChildren(preview());
    const { filename, subfolder, type } = saved;
    const src = api.apiURL(`/view?${new URLSearchParams({ filename, subfolder, type, at: Date.now() })}`);
    Object.assign(this.link, { href: src, download: filename, hidden: saved.saved_as === "png_sequence" });
    const tag = !premultiplied && AS_SAVED[saved.saved_as];
    const onerror = () => query === this.query && this.stage.replaceChildren(preview());
    const playing = tag === "video" && { muted: true, loop: true, autoplay: true, playsInline: true };
    const picture = tag ? element(tag, { src, onerror, ...playing }) : preview();
    if (playing) picture.onpointerenter = picture.onpointerleave = (event) => (picture.controls = event.type === "pointerenter");
    this.stage.replaceChildren(picture);
  }

  showSaved(output) {
    const saved = output?.hvdm_video?.[0];
    if (!saved || JSON.stringify(saved) === this.saved) return;
    this.saved = JSON.stringify(saved);
    const path = [saved.subfolder, saved.filename].filter(Boolean).join("/");
    this.show(`${path} [${saved.type}]`, saved.premultiplied, saved);
  }
}

/** Run `extra` after whatever `object[name]` already does. */
function after(object, name, extra) {
  const original = object[name];
  object[name] = function (...values) {
    const result = original?.apply(this, values);
    extra(...values);
    return result;
  };
}

/** Send files to the input folder and give the name to load. Several files are the frames of one clip. */
async function upload(files) {
  const subfolder = files.length > 1 ? `frames_${Date.now()}` : "";
  let name;
  for (const file of files) {
    const body = new FormData();
    body.append("image", file);
    body.append("subfolder", subfolder);
    const response = await api.fetchApi("/upload/image", { method: "POST", body });
    if (response.status === 413) {
      throw new Error(`${file.name} is over ComfyUI's upload limit. Copy it into the input folder and press R.`);
    }
    if (!response.ok) throw new Error(`${file.name} could not be uploaded: ${response.statusText}.`);
    ({ name } = await response.json());
  }
  return subfolder || name;
}

function setUpLoader(node) {
  const widget = (name) => node.widgets.find((candidate) => candidate.name === name);
  const file = widget("file");
  const refresh = () => node.graph && player.show(file.value ?? "", widget("premultiplied").value);
  const receive = async (files) => {
    try {
      player.facts.textContent = "Uploading…";
      const name = await upload([...files]);
      if (!file.options.values.includes(name)) file.options.values.push(name);
      file.value = name;
      file.callback(name);
      node.setDirtyCanvas(true);
    } catch (error) {
      player.facts.textContent = "";
      player.notes.textContent = error.message;
    }
  };
  const choose = () => {
    const input = element("input", { type: "file", multiple: true, onchange: () => input.files.length && receive(input.files) });
    input.click();
  };
  node.addWidget("button", "Upload a file or frames", null, choose, { serialize: false }).serialize = false;
  const player = new Player(node);
  node.onDragOver = (event) => event.dataTransfer?.types.includes("Files");
  node.onDragDrop = (event) => event.dataTransfer.files.length > 0 && Boolean(receive(event.dataTransfer.files));
  player.root.ondragover = (event) => event.preventDefault();
  player.root.ondrop = (event) => node.onDragDrop(event) && event.preventDefault();
  after(file, "callback", refresh);
  after(widget("premultiplied"), "callback", refresh);
  after(node, "onAdded", () => setTimeout(refresh)); // By then a loaded workflow has set the widgets.
  return player;
}

function setUpSaver(node) {
  const player = new Player(node);
  after(node, "onExecuted", (output) => {
    player.saved = null;
    player.showSaved(output);
  });
  // %date:yyyy-MM-dd% and %Node.widget%, which the frontend fills in only for its own save nodes.
  const prefix = node.widgets.find((widget) => widget.name === "filename_prefix");
  prefix.serializeValue = () => window.comfyAPI?.utils?.applyTextReplacements?.(app, prefix.value) ?? prefix.value;
  return player;
}

app.registerExtension({
  name: "HVDM.player",
  init: () => document.head.append(element("style", { textContent: STYLE })),
  nodeCreated(node) {
    const setUp = { [LOAD]: setUpLoader, [SAVE]: setUpSaver }[node.comfyClass];
    if (!setUp) return;
    const player = setUp(node);
    node.hvdmShowSaved = (output) => player.showSaved(output);
    after(node, "onConfigure", () => player.paint());
  },
  // Brings the result back after a change of tab, or when a run is opened from the history.
  onNodeOutputsUpdated(outputs) {
    for (const [id, output] of Object.entries(outputs)) app.graph.getNodeById(id)?.hvdmShowSaved?.(output);
  },
});
