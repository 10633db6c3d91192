// Puts the box editor in the Box Path node. The node's `boxes` text is the only state that is saved or sent.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { BoxEditor } from "./box_editor.js";

const VISIBLE = 4; // Of 255, as in hvdm_core/transparent/boxes.py.

const viewUrl = (file) => api.apiURL(`/view?${new URLSearchParams(file)}`);

/** What feeds an input, looking through reroutes. */
function source(node, name) {
  let found = node.graph && node.getInputNode(node.findInputSlot(name));
  for (let hops = 0; found?.type === "Reroute" && hops < 100; hops++) found = found.getInputNode(0);
  return found;
}

/** A picture that comes straight from Load Image can be shown before anything has run. */
function loadedPicture(node) {
  const loader = source(node, "image");
  const mask = source(node, "mask");
  if (loader?.type !== "LoadImage" || (mask && mask !== loader)) return undefined;
  const [, subfolder = "", filename, type = "input"] =
    /^(?:(.*)\/)?(.+?)(?: \[(input|output|temp)\])?$/.exec(loader.widgets[0].value ?? "") ?? [];
  return filename && viewUrl({ filename, subfolder, type });
}

/** The picture's size, and the tight box of its alpha. */
async function measure(url) {
  const image = Object.assign(new Image(), { src: url });
  await image.decode();
  const { width, height } = image;
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.drawImage(image, 0, 0);
  const { data } = context.getImageData(0, 0, width, height);
  let [left, top, right, bottom] = [width, height, 0, 0];
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      if (data[4 * (y * width + x) + 3] <= VISIBLE) continue;
      left = Math.min(left, x);
      top = Math.min(top, y);
      right = Math.max(right, x + 1);
      bottom = y + 1;
    }
  }
  const subject = right ? [left / width, top / height, right / width, bottom / height] : [0, 0, 1, 1];
  return { url, width, height, subject };
}

function attach(node) {
  const [text, frames] = ["boxes", "frames"].map((name) => node.widgets.find((widget) => widget.name === name));
  const editor = new BoxEditor((value) => {
    text.value = value;
    node.setDirtyCanvas(true);
  });
  const options = { serialize: false, hideOnZoom: false, hideInPanel: true, getMinHeight: () => 300 };
  node.addDOMWidget("editor", "hvdm_boxes", editor.element, options).serialize = false;
  text.options.getMinHeight = text.options.getMaxHeight = () => 64;
  node.setSize([400, 520]);
  editor.draw();

  let ran, shown, timer;
  // Values change by typing, undo, paste and upstream edits, and the host has no one event for them all.
  async function refresh() {
    editor.show(String(text.value ?? ""), (source(node, "frames") && ran?.frames) || frames.value);
    const url = source(node, "image") && (loadedPicture(node) ?? ran?.url);
    if (url === shown) return;
    shown = url;
    const picture = url ? await measure(url).catch(() => null) : null;
    if (url === shown) editor.setPicture(picture);
  }

  function after(name, then) {
    const before = node[name];
    node[name] = function (...values) {
      before?.apply(this, values);
      then(...values);
    };
  }
  after("onAdded", () => (timer ??= setInterval(refresh, 150)));
  after("onRemoved", () => {
    timer = clearInterval(timer);
    editor.stop();
  });
  after("onExecuted", ({ hvdm_picture: [file] = [], hvdm_frames: [count] = [] }) => {
    ran = { url: file && viewUrl(file), frames: count };
  });
}

app.registerExtension({
  name: "HVDM.BoxPath",
  init() {
    const href = new URL("box_editor.css", import.meta.url);
    document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));
  },
  nodeCreated(node) {
    if (node.comfyClass === "HVDM_BoxPath") attach(node);
  },
});
