// The photos, what the server said of each, and the user's corrections.

import { Refusal, ask } from "./api.js";

const AT_ONCE = 2;

/** One photo's boxes from one model. A box that the user added has no score. */
export class Boxes {
  #edits = [];

  /** Faint boxes are kept, so that the slider needs no new inference. */
  constructor({ faint, ...answer }) {
    Object.assign(this, answer);
    this.detections = this.detections.concat(faint.map((box) => ({ ...box, isFaint: true })));
  }

  /** With no `confidence`, those that the model itself counts. */
  shown(confidence) {
    const counts = (box) => (confidence === undefined ? !box.isFaint : (box.score ?? 1) >= confidence);
    return this.detections.filter((box) => !box.isRemoved && counts(box));
  }

  add(box) {
    this.detections.push(box);
    this.#edits.push(box);
  }

  remove(box) {
    box.isRemoved = true;
    this.#edits.push(box);
  }

  undo() {
    const box = this.#edits.pop();
    box.isRemoved = !box.isRemoved;
  }

  get isEdited() {
    return this.#edits.length > 0;
  }
}

export class Album {
  photos = [];
  current = undefined;
  model = undefined;
  isWeedView = false;
  maxMegabytes = Infinity;
  #running = 0;

  constructor(onChange) {
    this.onChange = onChange;
  }

  add(files) {
    const taken = new Set(this.photos.map((photo) => photo.name.toLowerCase()));
    const added = files.map(({ name: wanted, file }) => {
      let name = wanted; // a phone calls every new photo image.jpg
      for (let n = 2; taken.has(name.toLowerCase()); n++) name = wanted.replace(/\.\w+$/, ` (${n})$&`);
      taken.add(name.toLowerCase());
      return { name, file, outcomes: new Map() };
    });
    this.photos = this.photos.concat(added);
    this.current = added[0];
  }

  dropCurrent() {
    const place = this.photos.indexOf(this.current);
    this.photos.splice(place, 1);
    this.current = this.photos[place] ?? this.photos.at(-1);
  }

  /** For the chosen model and view: {answer}, {error}, {} while it is asked for, or undefined. */
  outcome(photo) {
    return photo.outcomes.get(this.#key);
  }

  retry(photo) {
    if (this.outcome(photo)?.error) photo.outcomes.delete(this.#key);
  }

  get answered() {
    return this.photos.flatMap((photo) => {
      const answer = this.outcome(photo)?.answer;
      return answer ? [{ ...photo, answer }] : [];
    });
  }

  /** Ask for whatever is missing, the photo in view first. */
  work() {
    while (this.model && this.current && this.#running < AT_ONCE) {
      const photo = [this.current, ...this.photos].find((one) => !this.outcome(one));
      if (!photo) return;
      const outcome = {};
      photo.outcomes.set(this.#key, outcome);
      this.#running++;
      this.#ask(photo.file)
        .then((answer) => (outcome.answer = answer), (error) => (outcome.error = error))
        .then(() => {
          this.#running--;
          this.onChange();
        });
    }
  }

  get #key() {
    return `${this.isWeedView} ${this.model?.name}`;
  }

  async #ask(file) {
    if (file.size > this.maxMegabytes * 1e6) throw new Refusal("too_large");
    const model = this.model.name;
    if (this.isWeedView) return (await ask("weeds", { model, mask: true }, file)).json();
    return new Boxes(await (await ask("detect", { model, faint: true }, file)).json());
  }
}
