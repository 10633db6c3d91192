// The text of a box path, read and written as hvdm_core/transparent/boxes.py does.
// Keys are a Map from a frame to its box: [left, top, right, bottom] in 0..1.

const NUMBER = String.raw`([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)`;
const BOX = Array(4).fill(NUMBER).join(String.raw`(?:\s*,\s*|\s+)`);
const KEYFRAME = new RegExp(String.raw`^(?:(\d{1,9})\s*:)?\s*[\[(]?\s*${BOX}\s*[\])]?$`);
const QUOTES = /^["'“”‘’]+|["'“”‘’]+$/g;

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const inOrder = (keys) => [...keys].sort(([a], [b]) => a - b);

export function parse(text) {
  const keys = new Map();
  const entries = text.normalize("NFKC").trim().replace(QUOTES, "").split(/[;\r\n]/);
  for (const entry of entries.map((part) => part.trim()).filter(Boolean)) {
    const match = entry.length <= 200 && KEYFRAME.exec(entry);
    if (!match) throw new Error(`Cannot read "${entry.slice(0, 30)}". Write frame:x0,y0,x1,y1.`);
    const [frame, ...box] = match.slice(1).map((value) => Number(value ?? 0));
    if (keys.has(frame)) throw new Error(`Frame ${frame} has two boxes.`);
    if (box.some((value) => value < 0 || value > 1)) throw new Error(`Frame ${frame}: values must be from 0 to 1.`);
    if (Math.min(box[2] - box[0], box[3] - box[1]) < 1e-5) throw new Error(`Frame ${frame}: the box is empty.`);
    keys.set(frame, box);
  }
  return keys;
}

export function format(keys) {
  const entry = ([frame, box]) => `${frame}:${box.map((value) => Number(value.toFixed(4)))}`;
  return inOrder(keys).map(entry).join("; ");
}

/** Straight lines between the keys, which must include frame 0. After the last one the box stays. */
export function boxAt(keys, frame) {
  const ordered = inOrder(keys);
  const next = ordered.findIndex(([time]) => time > frame);
  if (next < 0) return ordered.at(-1)[1];
  const [[start, from], [end, to]] = ordered.slice(next - 1, next + 1);
  return from.map((value, i) => value + ((to[i] - value) * (frame - start)) / (end - start));
}

/** `box` after a drag of (dx, dy) by `grip`: compass letters for its sides, or "" for the whole box. */
export function dragged([left, top, right, bottom], grip, dx, dy) {
  const least = 0.02;
  if (!grip) {
    [dx, dy] = [clamp(dx, -left, 1 - right), clamp(dy, -top, 1 - bottom)];
    return [left + dx, top + dy, right + dx, bottom + dy];
  }
  return [
    grip.includes("w") ? Math.max(0, Math.min(left + dx, right - least)) : left,
    grip.includes("n") ? Math.max(0, Math.min(top + dy, bottom - least)) : top,
    grip.includes("e") ? clamp(right + dx, left + least, 1) : right,
    grip.includes("s") ? clamp(bottom + dy, top + least, 1) : bottom,
  ];
}
