// Shades where the planned charge may be fired, from the server's grid of largest charges.
// The grid is interpolated, so it is a guide: only the planner gives a verdict.

import { fetchJson } from "./plan-form.js";
import { toLatLng } from "./plan-map.js";

const FILL_ALPHA = 56;
const SHOT_FIELDS = ["set:charge", "set:blast_x", "set:blast_y", "clearance"];

// Return the bilinear interpolation of the grid at a point, or NaN beyond the grid.
function interpolateCharge({ origin, step, charges }, x, y) {
  const [column, row] = [(x - origin[0]) / step, (y - origin[1]) / step];
  const [i, j] = [Math.floor(column), Math.floor(row)];
  if (i < 0 || j < 0 || i >= charges.length - 1 || j >= charges.length - 1) return NaN;
  const [u, v] = [column - i, row - j];
  const south = charges[j][i] * (1 - u) + charges[j][i + 1] * u;
  return south * (1 - v) + (charges[j + 1][i] * (1 - u) + charges[j + 1][i + 1] * u) * v;
}

export function addAllowedArea(plan, planForm) {
  const key = plan.select("#area-key");
  const border = L.rectangle([[0, 0], [0, 0]], { weight: 1, dashArray: "2 4", fill: false, interactive: false });
  const layer = L.gridLayer({ minZoom: -10, pane: "overlayPane" });
  let grid = null;
  let charge = null;
  let loaded = null;
  let isLoading = false;

  layer.createTile = ({ x, y, z }) => {
    const size = layer.getTileSize().x;
    const tile = Object.assign(document.createElement("canvas"), { width: size, height: size });
    const context = tile.getContext("2d");
    context.fillStyle = plan.getColour("plan-go");
    context.fillRect(0, 0, size, size);
    const image = context.getImageData(0, 0, size, size);
    const pixelSize = 2 ** -z;
    for (let index = 0; index < size * size; index += 1) {
      const east = (x * size + (index % size)) * pixelSize;
      const north = -(y * size + Math.floor(index / size)) * pixelSize;
      image.data[4 * index + 3] = interpolateCharge(grid, east, north) >= charge - 1e-9 ? FILL_ALPHA : 0;
    }
    context.putImageData(image, 0, 0);
    return tile;
  };

  const getQuery = () => String(new URLSearchParams(planForm.getValues().filter(([name]) => !SHOT_FIELDS.includes(name))));

  function clearArea(text) {
    [grid, charge, key.textContent, key.hidden] = [null, null, text, !text];
    layer.remove();
    border.remove();
  }

  async function loadGrid(position) {
    isLoading = true;
    clearArea("Finding where this charge may be fired…");
    loaded = { query: getQuery(), bounds: L.latLngBounds([toLatLng(position)]) };
    try {
      grid = await fetchJson(`${plan.root.dataset.url}/area`, new URLSearchParams(planForm.getValues()));
      const corner = grid.origin.map((value) => value + grid.step * (grid.charges.length - 1));
      loaded.bounds = border.setBounds([grid.origin, corner].map(toLatLng)).getBounds().pad(-0.1);
    } catch (error) {
      clearArea(`No area: ${error.message}`);
    }
    isLoading = false;
    updateArea();
  }

  function updateArea() {
    if (loaded && loaded.query !== getQuery() && !isLoading) {
      loaded = null;
      clearArea("");
    }
    const { overlay } = planForm;
    if (isLoading || !planForm.isCurrent || !overlay.position || !plan.items.houses.length) return;
    if (!loaded?.bounds.contains(toLatLng(overlay.position))) return loadGrid(overlay.position);
    if (!grid || charge === overlay.charge) return;
    charge = overlay.charge;
    key.hidden = !charge;
    key.textContent = `About where ${overlay.chargeText} per delay may be fired`;
    border.setStyle({ color: plan.getColour("plan-go") }).addTo(plan.map);
    if (charge) layer.addTo(plan.map).redraw();
    else layer.remove();
  }

  plan.describePoint = (point) => {
    const maxCharge = grid ? interpolateCharge(grid, ...point) : NaN;
    return Number.isNaN(maxCharge) ? "" : `about ${Number(maxCharge.toPrecision(2))} ${grid.unit} per delay here`;
  };
  plan.on("result pending", updateArea).on("theme", () => layer.redraw());
}
