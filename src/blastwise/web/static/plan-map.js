// The Leaflet map in the site's grid, with its modes, keyboard cursor and hover text.
// A point is [easting, northing]. The map emits "scene", "result", "pending", "mode" and "theme".

const KEY_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const PICK_RADIUS_PX = 12;

export const toLatLng = ([x, y]) => L.latLng(y, x);
export const toPoint = ({ lat, lng }) => [lng, lat];
export const measureDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

// Leaflet treats a string as HTML, so users' text is always passed in an element.
export function createText(text, tag = "span") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

export function createMarker(point, className, label = "", options = {}) {
  const icon = L.divIcon({ className: `plan-mark ${className}`, html: createText(label), iconSize: [22, 22] });
  return L.marker(toLatLng(point), { icon, keyboard: false, ...options });
}

export class PlanMap extends L.Evented {
  // The handlers of each mode by name: pick(point) for a click or Enter, and move(offset) for arrows.
  modes = {};
  // Lists of { point, lines } by kind, for the hover text and for picking.
  items = { houses: [], monitors: [], blasts: [], holes: [] };
  describePoint = () => "";
  #cursor = createMarker([0, 0], "cursor", "", { interactive: false, zIndexOffset: 2000 });
  #tooltip = L.tooltip({ direction: "top", offset: [0, -8], opacity: 1 });

  constructor(root, scene) {
    super();
    this.root = root;
    this.scene = scene;
    this.element = this.select(".plan-map");
    const metresPerUnit = scene.metresPerUnit ?? 1;
    const crs = { ...L.CRS.Simple, distance: (a, b) => metresPerUnit * L.CRS.Simple.distance(a, b) };
    this.map = L.map(this.element, {
      ...{ crs, minZoom: -8, maxZoom: 6, zoomSnap: 0.25, renderer: L.canvas({ padding: 0.5 }) },
      ...{ attributionControl: false, keyboard: false, doubleClickZoom: false, scrollWheelZoom: false },
      ...{ zoomAnimation: false, fadeAnimation: false },
    });
    // An empty site starts away from the origin, where coordinates could be mistaken for degrees.
    this.map.setView([5000, 5000], -2);
    const isImperial = scene.unit === "ft";
    if (scene.metresPerUnit) L.control.scale({ metric: !isImperial, imperial: isImperial }).addTo(this.map);
    this.#cursor.addTo(this.map);
    this.map.on({
      click: ({ latlng }) => this.pickPoint(toPoint(latlng)),
      mousemove: ({ latlng, originalEvent }) => originalEvent.buttons || this.#showHover(toPoint(latlng)),
    });
    this.map.on("mouseout movestart", () => this.#tooltip.remove());
    this.on("result pending", () => this.#tooltip.remove());
    // The wheel scrolls the page until the plan has the focus.
    this.element.addEventListener("focus", () => {
      this.map.scrollWheelZoom.enable();
      if (!this.map.getBounds().contains(this.#cursor.getLatLng())) this.#cursor.setLatLng(this.map.getCenter());
    });
    this.element.addEventListener("blur", () => this.map.scrollWheelZoom.disable());
    this.element.addEventListener("keydown", (event) => this.#handleKey(event));
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.fire("theme"));
  }

  select = (selector) => this.root.querySelector(selector);
  getPixelSize = () => 2 ** -this.map.getZoom();
  getCursor = () => toPoint(this.#cursor.getLatLng());
  formatLength = (length) => `${length.toLocaleString("en", { maximumFractionDigits: 1 })} ${this.scene.unit}`;
  showError = (text = "") => (this.select("#plan-error").textContent = text);

  onClick(id, listener) {
    this.select(`#${id}`).addEventListener("click", listener);
  }

  // A canvas cannot use a CSS variable, so the colour is resolved on an element.
  getColour(name) {
    this.element.style.caretColor = `var(--${name})`;
    return getComputedStyle(this.element).caretColor;
  }

  setMode(mode) {
    this.mode = this.root.dataset.mode = mode;
    for (const button of this.root.querySelectorAll("button[data-mode]")) {
      button.ariaPressed = button.dataset.mode === mode;
    }
    for (const panel of this.root.querySelectorAll("[data-panel]")) panel.hidden = panel.dataset.panel !== mode;
    this.fire("mode");
  }

  pickPoint(point) {
    this.#cursor.setLatLng(toLatLng(point));
    this.showError();
    this.modes[this.mode].pick(point);
  }

  moveCursor(point) {
    this.#cursor.setLatLng(toLatLng(point));
    this.map.panInside(toLatLng(point), { padding: [30, 30], animate: false });
    this.#showHover(point);
  }

  fitPoints(points, maxZoom = 4) {
    if (points.length) this.map.fitBounds(points.map(toLatLng), { padding: [60, 50], maxZoom, animate: false });
  }

  // Return the item nearest to the point, if it is within the picking radius on the screen.
  findNearest(point, items) {
    let nearest = null;
    let minDistance = PICK_RADIUS_PX * this.getPixelSize();
    for (const item of items) {
      const distance = measureDistance(point, item.point);
      if (distance < minDistance) [nearest, minDistance] = [item, distance];
    }
    return nearest;
  }

  #showHover(point) {
    const item = this.findNearest(point, Object.values(this.items).flat());
    const position = `E ${point[0].toFixed(0)}, N ${point[1].toFixed(0)}`;
    this.select("#plan-readout").textContent = [position, this.describePoint(point)].filter(Boolean).join(" · ");
    if (!item) return this.#tooltip.remove();
    this.#tooltip.setLatLng(toLatLng(item.point)).setContent(createText(item.lines.join("\n"))).addTo(this.map);
  }

  #handleKey(event) {
    if (event.target !== this.element || event.ctrlKey || event.metaKey || event.altKey) return;
    const direction = KEY_DIRECTIONS[event.key];
    const zoomStep = { "+": 1, "=": 1, "-": -1 }[event.key];
    if (direction) {
      const offset = direction.map((sign) => sign * (event.shiftKey ? 50 : 5) * this.getPixelSize());
      const movedPoint = this.modes[this.mode].move?.(offset);
      this.moveCursor(movedPoint ?? this.getCursor().map((value, axis) => value + offset[axis]));
    } else if (zoomStep) this.map.setZoomAround(this.#cursor.getLatLng(), this.map.getZoom() + zoomStep);
    else if (event.key === "Enter") this.pickPoint(this.getCursor());
    else return;
    event.preventDefault();
  }
}
