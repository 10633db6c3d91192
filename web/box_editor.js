// Boxes over a picture, with a timeline. It keeps no path of its own: every edit goes out as text.

import { boxAt, clamp, dragged, format, inOrder, parse } from "./keyframes.js";

const GRIPS = ["n", "s", "w", "e", "nw", "ne", "sw", "se"];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const NO_PICTURE = { url: "", width: 1, height: 1, subject: [0.3, 0.3, 0.7, 0.7] };
const MARKUP = `
  <div class="view"><div class="stage">
    <div class="picture"></div>
    <svg viewBox="0 0 1 1" preserveAspectRatio="none"><path /></svg>
    <div class="box" tabindex="0" title="Drag or use the arrow keys. Drag a handle to resize.">
      <div class="subject"></div>${GRIPS.map((grip) => `<i data-grip="${grip}"></i>`).join("")}
    </div>
  </div></div>
  <div class="timeline" tabindex="0" role="slider" aria-label="Frame" title="Drag to scrub. Drag a key to retime it.">
    <div class="track"><div class="head"></div><div class="keys"></div></div>
  </div>
  <div class="tools">
    <button data-do="play" title="Play the path">Play</button>
    <button data-do="key" title="Add or remove the keyframe at this frame"></button>
    <button data-do="clear" title="Remove every keyframe">Clear</button>
    <output></output>
  </div>
  <div class="hint"></div>`;

const percent = (value) => `${100 * value}%`;

export class BoxEditor {
  /** `onEdit` is given the new text. */
  constructor(onEdit) {
    Object.assign(this, { onEdit, text: "", frames: 16, frame: 0, keys: new Map(), picture: NO_PICTURE, error: "" });
    this.element = Object.assign(document.createElement("div"), { className: "hvdm-boxes", innerHTML: MARKUP });
    this.part(".box").addEventListener("pointerdown", (event) => this.dragBox(event));
    this.part(".timeline").addEventListener("pointerdown", (event) => this.dragTime(event));
    this.part(".tools").addEventListener("click", ({ target }) => target.dataset.do && this[target.dataset.do]());
    this.element.addEventListener("keydown", (event) => this.press(event));
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  /** The keys, with the subject's own box standing in for a missing frame 0. */
  get path() {
    return new Map([[0, this.picture.subject], ...this.keys]);
  }

  /** The timeline's last frame. It reaches keys past the end of the clip, so that they can be dragged back. */
  get last() {
    return Math.max(this.frames - 1, ...this.keys.keys());
  }

  show(text, frames) {
    if (text === this.text && frames === this.frames) return;
    Object.assign(this, { text, frames, error: "" });
    try {
      this.keys = parse(text);
    } catch (error) {
      this.error = error.message;
    }
    this.seek(this.frame);
  }

  setPicture(picture) {
    this.picture = picture ?? NO_PICTURE;
    const image = this.picture.url && `url(${JSON.stringify(this.picture.url)})`;
    this.part(".picture").style.backgroundImage = this.part(".subject").style.backgroundImage = image;
    this.draw();
  }

  edit(change, keys = this.keys) {
    if (this.error) return; // Half-typed text is the user's to mend, not ours to overwrite.
    const edited = new Map(keys);
    change(edited);
    this.show(format(edited), this.frames);
    this.onEdit(this.text);
  }

  seek(frame) {
    this.frame = clamp(frame, 0, this.last);
    this.draw();
  }

  key() {
    this.stop();
    this.edit((keys) => keys.delete(this.frame) || keys.set(this.frame, boxAt(this.path, this.frame)));
  }

  clear() {
    this.show("", this.frames);
    this.onEdit("");
  }

  play() {
    if (this.timer) return this.stop();
    this.timer = setInterval(() => this.seek((this.frame + 1) % (this.last + 1)), 1000 / 12);
  }

  stop() {
    this.timer = clearInterval(this.timer);
    this.draw();
  }

  /** Call `move` with the pointer's place, as fractions of `area`, until the button is let go. */
  follow(event, area, move) {
    const target = event.currentTarget;
    const { left, top, width, height } = area.getBoundingClientRect();
    const place = ({ clientX, clientY }) => [(clientX - left) / width, (clientY - top) / height];
    event.stopPropagation();
    this.stop();
    target.setPointerCapture(event.pointerId);
    target.onpointermove = (next) => move(place(next), place(event));
    target.onlostpointercapture = () => (target.onpointermove = null);
    return place(event);
  }

  dragBox(event) {
    if (event.button) return;
    const [box, grip] = [boxAt(this.path, this.frame), event.target.dataset.grip ?? ""];
    this.follow(event, this.part(".stage"), ([x, y], [x0, y0]) =>
      this.edit((keys) => keys.set(this.frame, dragged(box, grip, x - x0, y - y0))),
    );
  }

  dragTime(event) {
    if (event.button) return;
    const { keys: before, last } = this;
    const held = Number(event.target.dataset.frame);
    const frameAt = ([x]) => Math.round(clamp(x, 0, 1) * last);
    const start = this.follow(event, this.part(".track"), (place) => {
      const frame = frameAt(place);
      if (before.has(held)) {
        if (frame !== held && before.has(frame)) return;
        this.edit((keys) => keys.delete(held) && keys.set(frame, before.get(held)), before);
      }
      this.seek(frame);
    });
    this.seek(before.has(held) ? held : frameAt(start));
  }

  press(event) {
    const [dx, dy] = ARROWS[event.key] ?? [];
    if (["Delete", "Backspace"].includes(event.key)) this.edit((keys) => keys.delete(this.frame));
    else if (dx === undefined) return;
    else if (event.target !== this.part(".box")) this.seek(this.frame + dx);
    else this.edit((keys) => keys.set(this.frame, dragged(boxAt(this.path, this.frame), "", dx / 100, dy / 100)));
    event.preventDefault();
    event.stopPropagation(); // Or the host would delete the node.
  }

  draw() {
    const { path, frame, last, picture } = this;
    const [left, top, right, bottom] = boxAt(path, frame);
    const [x0, y0, x1, y1] = picture.subject;
    this.element.style.setProperty("--aspect", picture.width / picture.height);
    this.part(".box").style.inset = [top, 1 - right, 1 - bottom, left].map(percent).join(" ");
    this.part(".subject").style.inset = [y0 / (y0 - y1), (1 - x1) / (x0 - x1), (1 - y1) / (y0 - y1), x0 / (x0 - x1)]
      .map(percent)
      .join(" ");

    const boxes = inOrder(path).map(([, box]) => box);
    const outlines = boxes.map(([a, b, c, d]) => `M${a} ${b}H${c}V${d}H${a}Z`);
    const centres = boxes.map(([a, b, c, d]) => `${(a + c) / 2} ${(b + d) / 2}`);
    this.part("path").setAttribute("d", `${outlines.join("")}M${centres.join("L")}`);

    const along = (time) => percent(time / Math.max(last, 1));
    this.part(".head").style.left = along(frame);
    this.part(".keys").innerHTML = [...path.keys()]
      .map((time) => `<i data-frame="${time}" class="${this.keys.has(time) ? "set" : ""}" style="left:${along(time)}"></i>`)
      .join("");
    this.part(".timeline").ariaValueNow = frame;
    this.part("[data-do=play]").textContent = this.timer ? "Pause" : "Play";
    this.part("[data-do=key]").textContent = this.keys.has(frame) ? "Remove key" : "Add key";
    this.part("output").textContent = `Frame ${frame} of 0-${this.frames - 1}`;

    const late = last >= this.frames && `The key at frame ${last} is past the end. Drag it back, or add frames.`;
    const tip = picture.url ? "Pick a frame, then drag the box." : "Connect a picture, and run this node to see it.";
    this.part(".hint").textContent = this.error || late || tip;
    this.part(".hint").classList.toggle("error", Boolean(this.error || late));
  }
}
