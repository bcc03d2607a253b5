// The list of photos and the table of counts. Users' text only ever goes in as text.

import { countsByClass } from "./downloads.js";
import { say } from "./words.js";

export const $ = (id) => document.getElementById(id);

/** The colours of the drawn pictures: distinct, and starting at one that no leaf has. */
export const classColour = (id) => `hsl(${((0.87 + id * 0.618034) % 1) * 360} 88% 57%)`;

export function showPhotos(album, confidence, onChoose) {
  const items = $("photos").children;
  let done = 0;
  album.photos.forEach((photo, place) => {
    if (!items[place]) {
      const button = element("button", element("span", photo.name), element("b"));
      Object.assign(button, { title: photo.name, onclick: () => onChoose(photo) });
      $("photos").append(element("li", button));
    }
    const button = items[place].firstChild;
    const { answer, error } = album.outcome(photo) ?? {};
    const count = answer && headline(answer, confidence);
    button.lastChild.textContent = answer?.unfamiliar ? `${count}?` : (count ?? (error ? "!" : "…"));
    button.ariaCurrent = photo === album.current;
    button.classList.toggle("failed", Boolean(error));
    done += Boolean(answer ?? error);
  });
  const [bar, words] = $("working").children;
  Object.assign(bar, { max: album.photos.length || 1, value: done });
  words.textContent = say("progress", done, album.photos.length);
  $("working").hidden = done === album.photos.length;
}

export function showCounts(album, confidence) {
  const here = album.outcome(album.current)?.answer;
  const all = album.answered.map(({ answer }) => answer);
  const rows = album.isWeedView ? weedRows(here, all) : boxRows(here, all, album.model.classes, confidence);
  const heading = ["", say("thisPhoto"), say("allPhotos")].map((text) => element("th", text));
  const cells = ([name, ...values]) => [element("td", ...name), ...values.map((v) => element("td", v ?? "–"))];
  $("counts").replaceChildren(element("tr", ...heading), ...rows.map((row) => element("tr", ...cells(row))));
  $("total").value = here ? headline(here, confidence) : "–";
  const doubt = here?.weeds && DOUBTS[here.unknown_reason];
  $("total-of").textContent = say(doubt || (album.isWeedView ? "weedsInThisPhoto" : "inThisPhoto"));
}

// Why the server weeded none of a photo. Its weed cover is then unknown, and not zero.
const DOUBTS = { "too dark": "tooDark", "no crop found": "noCrop", "unlike the model's crop": "otherCrop" };

const percent = (share) => (share >= 0 ? `${(100 * share).toFixed(1)}%` : undefined);

function headline(answer, confidence) {
  if (!answer.weeds) return answer.shown(confidence).length;
  return answer.unknown_reason in DOUBTS ? "?" : percent(answer.weed_cover);
}

function boxRows(here, all, classes, confidence) {
  const [own, every] = [here?.shown(confidence), all.flatMap((answer) => answer.shown(confidence))];
  const [owns, totals] = [own && countsByClass(own, classes), countsByClass(every, classes)];
  const rows = classes.map((name, id) => [[swatch(classColour(id)), name], owns?.[id], totals[id]]);
  return classes.length > 1 ? [...rows, [[say("total")], own?.length, every.length]] : rows;
}

function weedRows(here, all) {
  const sum = (answers, value) => answers.reduce((total, answer) => total + value(answer), 0);
  const mean = (answers, key) => percent(sum(answers, (answer) => answer[key]) / answers.length);
  const cover = (key) => [percent(here?.[key]), mean(all, key)];
  const weeded = all.filter((answer) => !(answer.unknown_reason in DOUBTS));
  return [
    [[swatch("#ff28c8"), say("weedCover")], here && headline(here), mean(weeded, "weed_cover")],
    [[swatch("#006eff"), say("cropCover")], ...cover("crop_cover")],
    [[swatch("#ff5a00"), say("unknownCover")], ...cover("unknown_cover")],
    [[say("targets")], here?.weeds.length, sum(all, (answer) => answer.weeds.length)],
  ];
}

function swatch(colour) {
  const square = element("i");
  square.style.color = colour;
  return square;
}

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}
