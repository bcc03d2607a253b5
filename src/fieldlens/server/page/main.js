// Every control changes the state and then calls `update`, which redraws from it.

import { Album } from "./album.js";
import { Refusal, adoptToken, ask, setToken } from "./api.js";
import { saveCounts, saveCover, saveLabels } from "./downloads.js";
import { $, classColour, showCounts, showPhotos } from "./panels.js";
import { chosenPhotos, droppedPhotos } from "./picking.js";
import { Viewer, area } from "./viewer.js";
import { say, switchLanguage, translatePage } from "./words.js";

const album = new Album(update);
const viewer = new Viewer($("viewer"), { onPick: pickBox, onDraw: addBox });
const confidences = new Map();
let server = { models: [] };
let notice, pickedBox, photoInView, answerInView;
let hasUnsavedEdits = false;

const confidence = () => confidences.get(album.model);
const currentAnswer = () => album.current && album.outcome(album.current)?.answer;
const explain = (error) => say(error.code, server.max_megabytes, server.max_megapixels);

function update() {
  album.work();
  $("notice").hidden = !notice;
  $("notice").textContent = notice ? explain(notice) : "";
  const main = document.querySelector("main").classList;
  main.toggle("weed-view", album.isWeedView);
  if (!main.toggle("has-photos", Boolean(album.current && album.model))) return;
  showPhotos(album, confidence(), choosePhoto);
  showCounts(album, confidence());
  showStage();
  showControls();
}

function showStage() {
  const { answer, error } = album.outcome(album.current) ?? {};
  const advice = error?.message.includes("pip install") ? error.message : say("retry");
  $("veil").hidden = Boolean(answer);
  $("veil").textContent = error ? `${explain(error)} ${advice}` : say("waiting");
  viewer.layers.hidden = !answer && photoInView !== album.current;
  if (answer && photoInView !== album.current) showPicture(album.current, answer);
  if (answer !== answerInView) {
    [answerInView, pickedBox] = [answer, undefined];
    $("mask").hidden = !answer?.mask;
    if (answer?.mask) $("mask").src = `data:image/png;base64,${answer.mask}`;
  }
  const boxes = answer && !album.isWeedView ? answer.shown(confidence()) : [];
  if (!boxes.includes(pickedBox)) pickedBox = undefined;
  viewer.show(
    boxes.map((box) => ({
      box,
      colour: classColour(album.model.classes.indexOf(box.class)),
      title: `${box.class} ${box.score?.toFixed(2) ?? ""}`,
      classes: `${box.score ? "" : "added"} ${box === pickedBox ? "chosen" : ""}`,
    })),
  );
}

async function showPicture(photo, { width, height }) {
  photoInView = photo;
  URL.revokeObjectURL($("picture").src);
  $("picture").removeAttribute("src");
  viewer.setSize(width, height);
  // Browsers differ in which other formats they show, and in whether they turn them upright.
  const [first, second] = new Uint8Array(await photo.file.slice(0, 2).arrayBuffer());
  const isJpeg = first === 0xff && second === 0xd8;
  const blob = isJpeg ? photo.file : await (await ask("picture", {}, photo.file)).blob();
  if (photo === photoInView) $("picture").src = URL.createObjectURL(blob);
}

function showControls() {
  const answer = currentAnswer();
  viewer.isDrawing &&= Boolean(answer) && !album.isWeedView;
  $("viewer").classList.toggle("drawing", viewer.isDrawing);
  $("show-boxes").ariaPressed = !album.isWeedView;
  $("show-weeds").ariaPressed = album.isWeedView;
  $("add").ariaPressed = viewer.isDrawing;
  $("add").disabled = !answer;
  $("new-class").hidden = !viewer.isDrawing || album.model.classes.length < 2;
  $("remove").hidden = viewer.isDrawing;
  $("remove").disabled = !pickedBox;
  $("undo").disabled = !answer?.isEdited;
  $("hint").textContent = say(album.isWeedView ? "hintWeeds" : viewer.isDrawing ? "hintAdd" : "hintMove");
  Object.assign($("confidence"), {
    min: album.model.faintest.toFixed(2),
    value: confidence() ?? album.model.threshold,
  });
  $("confidence-value").value = confidence()?.toFixed(2) ?? say("automatic");
  $("automatic").hidden = confidence() === undefined;
  $("unfamiliar").hidden = !answer?.unfamiliar;
  $("save-counts").disabled = $("save-labels").disabled = !$("working").hidden || !album.answered.length;
}

function choosePhoto(photo) {
  album.retry((album.current = photo));
  update();
}

function chooseModel() {
  album.model = server.models[$("model").selectedIndex];
  $("new-class").replaceChildren(...album.model.classes.map((name) => new Option(name)));
}

function addPhotos(files) {
  if (!files.length) throw new Refusal("noPhotos");
  album.add(files);
}

function pickBox(box) {
  pickedBox = box;
  update();
}

function addBox({ x1, y1, x2, y2 }) {
  const answer = currentAnswer();
  if (x1 === x2 && y1 === y2) { // a tap gets a box of the usual size
    const sides = answer.shown(confidence()).map((box) => Math.sqrt(area(box))).sort((a, b) => a - b);
    const half = (sides[sides.length >> 1] ?? answer.width / 20) / 2;
    [x1, y1, x2, y2] = [x1 - half, y1 - half, x2 + half, y2 + half];
  }
  const inside = { x1: Math.max(x1, 0), y1: Math.max(y1, 0), x2: Math.min(x2, answer.width), y2: Math.min(y2, answer.height) };
  if (inside.x2 - inside.x1 < 1 || inside.y2 - inside.y1 < 1) return;
  answer.add({ class: album.model.classes[$("new-class").selectedIndex], ...inside });
  hasUnsavedEdits = true;
  update();
}

function removeBox() {
  if (!pickedBox) return;
  currentAnswer().remove(pickedBox);
  hasUnsavedEdits = true;
}

async function connect() {
  adoptToken();
  try {
    server = await (await ask("models")).json();
  } catch (error) {
    $("sign-in").hidden = error.code !== "token";
    if (error.code === "token" && !sessionStorage.token) return;
    throw error;
  }
  $("sign-in").hidden = true;
  $("model").replaceChildren(...server.models.map(({ name }) => new Option(name)));
  album.maxMegabytes = server.max_megabytes;
  chooseModel();
}

/** A listener that clears the last notice, acts, and redraws. */
const acting = (act) => async (event) => {
  notice = undefined;
  await act(event);
  update();
};

const CLICKS = {
  language: () => (switchLanguage(), translatePage()),
  "show-boxes": () => (album.isWeedView = false),
  "show-weeds": () => (album.isWeedView = true),
  add: () => (viewer.isDrawing = !viewer.isDrawing),
  remove: removeBox,
  automatic: () => confidences.delete(album.model),
  undo: () => currentAnswer().undo(),
  "drop-photo": () => (album.dropCurrent(), $("photos").replaceChildren()),
  "zoom-in": () => viewer.zoomBy(2),
  "zoom-out": () => viewer.zoomBy(0.5),
  "zoom-fit": () => viewer.fit(),
  "save-counts": () => (album.isWeedView ? saveCover : saveCounts)(album.answered, album.model.classes, confidence()),
  "save-labels": async () => {
    await saveLabels(album.answered, album.model.classes, confidence());
    hasUnsavedEdits = false;
  },
};
for (const [id, act] of Object.entries(CLICKS)) $(id).onclick = acting(act);
for (const button of document.querySelectorAll("[data-opens]")) {
  const input = $(button.dataset.opens);
  button.onclick = () => input.click();
  input.onchange = acting(() => {
    const files = chosenPhotos(input);
    input.value = "";
    addPhotos(files);
  });
}
$("model").onchange = acting(chooseModel);
$("confidence").oninput = acting(() => confidences.set(album.model, $("confidence").valueAsNumber));
$("viewer").onkeyup = acting((event) => ["Delete", "Backspace"].includes(event.key) && removeBox());
$("sign-in").onsubmit = acting((event) => {
  event.preventDefault();
  setToken($("token").value);
  return connect();
});

addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
});
addEventListener("dragleave", () => document.body.classList.remove("dropping"));
addEventListener("drop", acting(async (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  addPhotos(await droppedPhotos(event.dataTransfer));
}));
addEventListener("hashchange", acting(connect));
addEventListener("beforeunload", (event) => hasUnsavedEdits && event.preventDefault());
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Refusal) event.preventDefault();
  notice = event.reason;
  update();
});

translatePage();
acting(connect)();
