// Assembles the plan view from the parts that its tool has.

import { addAllowedArea } from "./plan-area.js";
import { addBackdrop, getBackdropCorners } from "./plan-backdrop.js";
import { fetchJson, PlanForm } from "./plan-form.js";
import { addHoles } from "./plan-holes.js";
import { addSitePoints } from "./plan-houses.js";
import { PlanMap } from "./plan-map.js";
import { addOutline } from "./plan-outline.js";
import { addClearanceCircle, addShot, parsePosition } from "./plan-shot.js";

const BLAST_ZOOM = 2;

function createPlanView(root, scene) {
  const plan = new PlanMap(root, scene);
  const planForm = new PlanForm(plan);
  const hasMode = (mode) => Boolean(plan.select(`[data-panel=${mode}]`));
  const setClearancePoints = addClearanceCircle(plan);
  addSitePoints(plan, planForm);
  addBackdrop(plan, planForm);
  if (hasMode("shot")) {
    addShot(plan, planForm, setClearancePoints);
    addAllowedArea(plan, planForm);
  } else addHoles(plan, planForm, setClearancePoints);
  const getCorners = hasMode("outline") ? addOutline(plan, planForm) : () => [];

  function getBlastPoints() {
    const points = [...getCorners(), ...plan.items.holes.map((hole) => hole.point)];
    const shot = planForm.overlay?.position ?? parsePosition(plan, JSON.parse(root.dataset.shot));
    return points.length || !shot ? points : [shot];
  }

  function showSite() {
    const points = [...Object.values(plan.items).flat().map((item) => item.point), ...getBlastPoints()];
    plan.fitPoints(points.length > 1 ? points : [...points, ...getBackdropCorners(plan.scene)], points.length ? 0 : 4);
  }

  function showBlast() {
    const points = getBlastPoints();
    const zoom = BLAST_ZOOM + Math.log2(scene.metresPerUnit ?? 1);
    plan.fitPoints(points, points.length > 1 ? 4 : zoom);
    // On an empty plan an outline can be drawn anywhere, so only the scale matters.
    if (!points.length && !plan.scene.backdrop && !plan.items.houses.length) plan.map.setZoom(zoom);
  }

  for (const button of root.querySelectorAll("button[data-mode]")) {
    button.addEventListener("click", () => plan.setMode(button.dataset.mode));
  }
  plan.onClick("show-site", showSite);
  plan.onClick("show-blast", showBlast);
  const firstMode = plan.select("button[data-mode]").dataset.mode;
  plan.setMode(firstMode === "shot" && !scene.houses.length ? "houses" : firstMode);
  plan.fire("scene");
  showSite();
  if (hasMode("outline")) showBlast();
  planForm.readResult();
}

const root = document.querySelector("#plan-view");
try {
  createPlanView(root, await fetchJson(`${root.dataset.url}/scene`));
} catch (error) {
  root.querySelector("#plan-error").textContent = `The plan cannot be drawn. ${error.message}`;
} finally {
  root.ariaBusy = null;
}
