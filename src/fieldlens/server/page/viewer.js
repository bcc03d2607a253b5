// A photo that pans and zooms, with boxes on it. Boxes are in the photo's own pixels.

const SVG = "http://www.w3.org/2000/svg";
const TAP_DISTANCE = 6;
const MOST_ZOOM = 8;

export class Viewer {
  #size = [1, 1];
  #view = { x: 0, y: 0, zoom: 1 };
  #pointers = new Map();
  #boxes = new WeakMap();
  #gesture;
  #isWhole = true;
  isDrawing = false;

  /** `onPick` gets a box or undefined, and `onDraw` two corners, which a tap makes equal. */
  constructor(frame, { onPick, onDraw }) {
    Object.assign(this, { frame, onPick, onDraw });
    this.layers = frame.querySelector(".layers");
    this.shapes = frame.querySelector("g");
    frame.addEventListener("pointerdown", (event) => this.#press(event));
    frame.addEventListener("pointermove", (event) => this.#move(event));
    frame.addEventListener("pointerup", (event) => this.#release(event));
    frame.addEventListener("pointercancel", (event) => this.#release(event));
    frame.addEventListener("keydown", (event) => this.#key(event));
    frame.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    new ResizeObserver(() => (this.#isWhole ? this.fit() : this.#panBy(0, 0))).observe(frame);
  }

  setSize(width, height) {
    this.#size = [width, height];
    Object.assign(this.layers.style, { width: `${width}px`, height: `${height}px` });
    this.fit();
  }

  /** Each is {box, colour, title, classes}. */
  show(marks) {
    const shapes = document.createDocumentFragment();
    // Small boxes go on top, where they can be picked.
    for (const { box, colour, title, classes } of marks.toSorted((a, b) => area(b.box) - area(a.box))) {
      const shape = shapes.appendChild(rectangle(box));
      shape.style.color = colour;
      shape.setAttribute("class", classes);
      shape.appendChild(document.createElementNS(SVG, "title")).textContent = title;
      this.#boxes.set(shape, box);
    }
    this.shapes.replaceChildren(shapes);
  }

  fit() {
    this.#place(0, 0, 0);
  }

  zoomBy(factor, [x, y] = [this.frame.clientWidth / 2, this.frame.clientHeight / 2]) {
    const [left, top] = this.#inPhoto([x, y]);
    const zoom = Math.min(this.#view.zoom * factor, Math.max(MOST_ZOOM, this.#fitting));
    this.#place(x - left * zoom, y - top * zoom, zoom);
  }

  get #fitting() {
    return Math.min(this.frame.clientWidth / this.#size[0], this.frame.clientHeight / this.#size[1]);
  }

  #place(x, y, zoom) {
    this.#isWhole = zoom <= this.#fitting;
    zoom = Math.max(zoom, this.#fitting);
    const within = (start, spare) => (spare > 0 ? spare / 2 : Math.min(0, Math.max(start, spare)));
    x = within(x, this.frame.clientWidth - this.#size[0] * zoom);
    y = within(y, this.frame.clientHeight - this.#size[1] * zoom);
    this.#view = { x, y, zoom };
    const matrix = `matrix(${zoom},0,0,${zoom},${x},${y})`;
    this.layers.style.transform = matrix;
    this.shapes.setAttribute("transform", matrix);
  }

  #panBy(across, down) {
    this.#place(this.#view.x + across, this.#view.y + down, this.#view.zoom);
  }

  #inFrame(event) {
    const { left, top } = this.frame.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #inPhoto([x, y]) {
    return [(x - this.#view.x) / this.#view.zoom, (y - this.#view.y) / this.#view.zoom];
  }

  #press(event) {
    if (event.button) return;
    const start = this.#inFrame(event);
    this.frame.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, start);
    this.#gesture?.outline?.remove();
    // A second finger makes it a pinch, which neither picks nor draws.
    this.#gesture = this.#pointers.size === 1 ? { start, box: this.#boxes.get(event.target) } : undefined;
  }

  #move(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    const now = this.#inFrame(event);
    const [other] = [...this.#pointers.values()].filter((point) => point !== before);
    this.#pointers.set(event.pointerId, now);
    const gesture = this.#gesture;
    if (gesture) gesture.hasMoved ||= distance(now, gesture.start) > TAP_DISTANCE;
    if (other) {
      this.zoomBy(distance(now, other) / (distance(before, other) || 1), other);
    } else if (gesture && this.isDrawing) {
      gesture.outline?.remove();
      gesture.outline = this.shapes.appendChild(rectangle(this.#between(gesture.start, now)));
      gesture.outline.setAttribute("class", "chosen");
    } else {
      this.#panBy(now[0] - before[0], now[1] - before[1]);
    }
  }

  #release(event) {
    const gesture = this.#gesture;
    this.#pointers.delete(event.pointerId);
    this.#gesture = undefined;
    gesture?.outline?.remove();
    if (!gesture || event.type === "pointercancel") return;
    const end = gesture.hasMoved ? this.#inFrame(event) : gesture.start;
    if (this.isDrawing) this.onDraw(this.#between(gesture.start, end));
    else if (!gesture.hasMoved) this.onPick(gesture.box);
  }

  #between(first, second) {
    const [[ax, ay], [bx, by]] = [this.#inPhoto(first), this.#inPhoto(second)];
    return { x1: Math.min(ax, bx), y1: Math.min(ay, by), x2: Math.max(ax, bx), y2: Math.max(ay, by) };
  }

  #wheel(event) {
    event.preventDefault();
    this.zoomBy(Math.exp(-event.deltaY * (event.deltaMode ? 0.06 : 0.002)), this.#inFrame(event));
  }

  #key(event) {
    const step = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] }[event.key];
    const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[event.key];
    if (event.ctrlKey || event.metaKey || !(step || factor)) return;
    event.preventDefault();
    if (step) this.#panBy(...step);
    else this.zoomBy(factor);
  }
}

export const area = (box) => (box.x2 - box.x1) * (box.y2 - box.y1);

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

function rectangle({ x1, y1, x2, y2 }) {
  const shape = document.createElementNS(SVG, "rect");
  for (const [name, value] of Object.entries({ x: x1, y: y1, width: x2 - x1, height: y2 - y1 })) {
    shape.setAttribute(name, value);
  }
  return shape;
}
