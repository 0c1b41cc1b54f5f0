"""A new user's first wall blast in Chromium, without a typed coordinate."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.web.plan_clients import encode_png

RESULTS = (
    "Blast,Date,Monitor,Charge (kg),Distance (m),PVS (mm/s),Backbreak (m)\n{},Farm,30,900,{}\n"
)


def test_empty_site_is_drawn_planned_designed_and_reported(tab, workspace, request):
    page, plan = tab.page, tab.page.locator(".plan-map")
    verdict = page.locator("#plan-verdict")

    def wait_for_plan():
        page.wait_for_selector("body:not([data-busy]) #plan-view:not([aria-busy])")

    def click_plan(*pixels):
        for x, y in pixels:
            plan.click(position={"x": x, "y": y})
            wait_for_plan()

    def add_results(name, content):
        tab.open_link("Add readings")
        with page.expect_navigation():
            page.locator("#drop input").first.set_input_files(tab.build_file(name, content))
        tab.open_link("Add to New site")

    tab.open_url("/files")
    with page.expect_navigation():
        page.get_by_role("button", name="Metric").first.click()
    tab.wait_until_idle()
    key = page.url.split("/")[-2]
    request.addfinalizer(lambda: workspace.remove_entry("sites", key))
    site = workspace.open_site(key)
    tab.fill_field("Limit (mm/s)", "5")
    tab.open_link("Continue to plan")
    wait_for_plan()

    # The drawing is scaled by two points, on which the houses are then placed.
    tab.click_control("Drawing")
    page.locator("#backdrop-file").set_input_files(tab.build_file("pit.png", encode_png()))
    expect(tab.get_control("Houses")).to_be_disabled()
    wait_for_plan()
    click_plan((150, 200), (450, 200))
    width = page.locator(".plan-image").bounding_box()["width"]
    page.keyboard.type("1500 m\n")
    expect(tab.get_control("Houses")).to_be_enabled()
    wait_for_plan()
    metres_per_pixel = 5 * width / page.locator(".plan-image").bounding_box()["width"]
    tab.click_control("Houses")
    tab.get_field("Name of the next house").fill("Farm")
    click_plan((150, 200))
    for key_name in ("Shift+ArrowRight",) * 6 + ("Enter",):
        page.keyboard.press(key_name)
    expect(page.locator(".plan-mark.house")).to_have_text(["Farm", "House 1"])
    wait_for_plan()
    page.locator(".plan-mark.house").last.drag_to(plan, target_position={"x": 450, "y": 100})
    wait_for_plan()
    click_plan((300, 60), (300, 60))
    tab.click_control("Remove this house")
    wait_for_plan()
    houses = site.load_snapshot().receptors.records.table[["monitor_x", "monitor_y"]].to_numpy()
    expected_offset = metres_per_pixel * np.array([300, 100])
    assert len(houses) == 2
    assert houses[1] - houses[0] == pytest.approx(expected_offset, abs=2 * metres_per_pixel)

    tab.click_control("Shot")
    tab.get_field("Charge per delay (kg)").fill("20")
    click_plan((330, 300))
    expect(verdict).to_have_attribute("data-verdict", "go")
    expect(page.locator("#area-key")).to_contain_text("20 kg")
    position = [tab.get_field(f"Blast {axis}").input_value() for axis in ("easting", "northing")]
    assert tab.get_number("#max-charge") == site.plan(tuple(position)).max_charge

    # The go disappears with the first move, before any response.
    tab.set_latency(400)
    page.keyboard.press("ArrowLeft")
    assert (verdict.inner_text(), page.locator("#verdict").is_visible()) == ("Checking…", False)
    tab.set_latency(0)
    page.locator(".plan-mark.shot").drag_to(plan, target_position={"x": 170, "y": 200})
    expect(verdict).to_have_attribute("data-verdict", "no-go")
    expect(page.locator(".plan-mark.house.over")).to_have_text(["Farm"])
    click_plan((330, 300))

    # A change from elsewhere ends the go when the tab regains the focus.
    expect(verdict).to_have_attribute("data-verdict", "go")
    site.update_settings({"permit": {"limit": "0.1mm/s"}})
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(verdict).to_have_attribute("data-verdict", "no-go")
    site.undo()

    tab.open_link("Wall design")
    wait_for_plan()
    click_plan((260, 150), (340, 150), (340, 190), (260, 190), (260, 150))
    tab.fill_field("Bench height", "8")
    tab.fill_field("Hole diameter", "89")
    expect(verdict).to_have_attribute("data-verdict", "go")
    expect(page.locator("#clearance-key")).to_be_visible()
    tab.click_control("Holes")
    tab.get_field("Hole").fill("R1-2")
    page.keyboard.press("Enter")
    tab.get_field("Charge (kg)").fill("12.5")
    page.keyboard.press("Enter")
    expect(page.locator("#layout")).to_contain_text("Hole R1-2, 12.5 kg")
    tab.get_field("Blast id").fill("W1")
    assert "12.5 kg" in tab.download_file("Issue this design").read_text("utf-8")

    add_results("results.csv", RESULTS.format("W1,2026-03-02", "1.25,1.8"))
    add_results("wrong.csv", RESULTS.format("X9,2026-03-09", "77.7,9"))
    tab.open_link("History")
    with page.expect_navigation():
        page.get_by_label(f"Undo revision {site.list_revisions()[-1].id}").click()
    tab.open_link("Reports")
    report = tab.download_file("Report").read_text("utf-8")
    assert "1.25" in report
    assert "X9" not in report
    measured = site.track_record().readings.set_index("outcome")["measured"]
    assert measured.to_dict() == {"ppv": 1.25, "backbreak": 1.8}
