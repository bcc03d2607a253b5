// Each `photos` holds {name, file, answer}.

import { zip } from "./zip.js";

export function countsByClass(boxes, classes) {
  return classes.map((name) => boxes.filter((box) => box.class === name).length);
}

export function saveCounts(photos, classes, confidence) {
  const rows = photos.map(({ name, answer }) => {
    const boxes = answer.shown(confidence);
    return [name, boxes.length, ...countsByClass(boxes, classes)];
  });
  save("counts.csv", csv([["image", "total", ...classes], ...rows]));
}

export function saveCover(photos) {
  const keys = ["weed_cover", "crop_cover", "unknown_cover", "unknown_reason"];
  const rows = photos.map(({ name, answer: a }) => [name, a.weeds.length, a.crops.length, ...keys.map((k) => a[k] ?? "")]);
  save("cover.csv", csv([["image", "weeds", "crops", ...keys], ...rows]));
}

/** The photos as they were given, with COCO labels. */
export async function saveLabels(photos, classes, confidence) {
  const round = (value) => Math.round(value * 100) / 100;
  // In one folder, since one called test or val would be taken for a split.
  const names = photos.map(({ name }, n) => `${n + 1}-${name.replace(/[/\\:*?"<>|\p{Cc}]/gu, "_")}`);
  const images = photos.map(({ answer: { width, height } }, n) => ({ id: n + 1, file_name: names[n], width, height }));
  const annotations = photos
    .flatMap(({ answer }, n) => answer.shown(confidence).map((box) => [n + 1, box]))
    .map(([image_id, box], n) => {
      const bbox = [box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1].map(round);
      const category_id = classes.indexOf(box.class) + 1;
      return { id: n + 1, image_id, category_id, bbox, area: round(bbox[2] * bbox[3]), iscrowd: 0 };
    });
  const categories = classes.map((name, n) => ({ id: n + 1, name }));
  const labels = new Blob([JSON.stringify({ images, annotations, categories })]);
  const files = photos.map(({ file }, n) => [`images/${names[n]}`, file]);
  save("labels.zip", await zip([["annotations.json", labels], ...files]));
}

function csv(rows) {
  // A leading quote keeps a spreadsheet from running a name as a formula.
  const text = (cell) => `"${cell.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const lines = rows.map((row) => row.map((cell) => (typeof cell === "string" ? text(cell) : cell)).join(","));
  return new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" });
}

function save(name, blob) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
