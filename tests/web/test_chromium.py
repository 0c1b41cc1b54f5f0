"""The page's script in Chromium: race conditions, hints, focus, uploads and job progress."""

import datetime
import io
import re

import pytest
from playwright.sync_api import expect
from pypdf import PdfReader

import blastwise as bw
from blastwise.examples import PIT_CENTRE, vibration_records
from blastwise.site.example import build_example_receptors
from tests.web.clients import PERMIT_TEMPLATE

WIDE_CSV = (
    "Blast,Church PPV (mm/s),Farm PPV (mm/s),Church dist (m),Farm dist (m),School\n"
    "B1,1.2,x,400,250,4.5\nB2,1.4,2.6,380,240,4.5\n"
)
DRILL_PLAN_TEMPLATE = (
    "Hole,X (m),Y (m),Charge (kg),Time (ms)\nA,512400,6248300,35,0\nB,512404,6248300,{},25\n"
)


def list_roles(page):
    return [values for name, values in page.fields.items() if name.startswith("role:")]


def test_hints_apply_with_one_click(tab, user):
    tab.open_url(sheet_url := user.upload_file("wide.csv", WIDE_CSV))
    expect(tab.result).to_contain_text("column 'School' is not read")
    tab.click_control("“Ignore: School”")
    expect(tab.result).not_to_contain_text("is not read")
    expect(tab.result).to_contain_text("cannot be fitted")
    tab.fill_field("Constant", "charge=50 kg")
    expect(tab.page.locator("#table")).to_contain_text("a charge per delay of 50 kg")
    tab.click_control("Exclude row 2")
    expect(tab.result).to_contain_text("2 excluded")
    assert [user.get(sheet_url)[name] for name in ("constant", "ignore")] == [
        "charge=50 kg",
        "School",
    ]


def test_reverted_role_changes_restore_mapping(tab, user):
    rows = "Charge (kg),Distance (m),PPV (mm/s),Other\n50,300,4,7\n60,400,3,8\n"
    tab.open_url(sheet_url := user.upload_file("small.csv", rows))
    choices = (
        tab.get_field("Role of Other").locator("option").evaluate_all("x => x.map(y => y.value)")
    )
    tab.get_field("Role of Other").focus()
    tab.choose_option("Role of Other", choices[choices.index("charge") - 1])
    expect(tab.get_field("Role of Other")).to_be_focused()
    tab.set_latency(60)
    for key in ("ArrowDown", "ArrowDown", "ArrowUp", "ArrowUp"):
        tab.get_field("Role of Other").press(key)
    tab.choose_option("Role of Other", "")
    for key in ("ArrowDown", "ArrowUp"):
        tab.get_field("Role of Distance (m)").press(key)
    tab.wait_until_idle()
    page = user.get(sheet_url)
    assert list_roles(page) == [["charge"], ["distance"], ["ppv"], [""]]
    assert "50 to 60" in page


def test_dropped_directory_is_read_and_image_is_rejected(tab, tmp_path):
    (directory := tmp_path / "march" / "week 1").mkdir(parents=True)
    rows = "".join(f"{row},{row / 7:.2f}\n" for row in range(1, 131))
    (directory / "log.csv").write_text("Distance (m),PPV (mm/s)\n" + rows)
    (directory / "face.jpg").write_bytes(b"\xff\xd8\xff\xe0" + bytes(range(256)))
    tab.open_url("/files")
    browser = tab.page.context.new_cdp_session(tab.page)

    def drop_path(path):
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            browser.send(
                "Input.dispatchDragEvent", {"type": kind, "x": 500, "y": 300, "data": data}
            )

    drop_path(directory / "face.jpg")
    expect(tab.status.locator("[data-code=unsupported-file]")).to_contain_text("face.jpg")
    drop_path(directory.parent)
    expect(tab.result).to_contain_text("130 rows read")
    expect(tab.page.locator("#table")).to_contain_text("face.jpg")
    tab.get_control("Next").click()
    expect(tab.page.locator("#rows")).to_contain_text("18.57")


def test_fit_uses_pending_options_and_resumes_progress_after_reload(tab, user, release_jobs):
    records = vibration_records(blasts=3)
    tab.open_url(user.upload_file("few.csv", records.to_csv(index=False)))
    tab.get_field("Rows to exclude").fill("9999")
    tab.click_control("Continue to fit")
    expect(tab.result).to_contain_text("row 9999")
    tab.set_latency()
    tab.get_field("Rows to exclude").fill("2")
    tab.open_link("Continue to fit")
    tab.set_latency(0)
    form = tab.page.url
    tab.choose_option("Model", "usbm")
    tab.page.locator("#start").click()
    expect(tab.get_control("Cancel")).to_be_focused()
    assert "Fitting few.csv is still running" in user.get("/files")
    tab.page.reload()
    expect(tab.get_control("Cancel")).to_be_visible()
    release_jobs()
    expect(tab.status).to_contain_text("Too few blasts")
    tab.open_url(form)
    tab.click_control("“Model: auto”")
    with tab.page.expect_navigation():
        tab.page.locator("#start").click()
    tab.wait_until_idle()
    expect(tab.page.locator(".answer")).to_contain_text(f"{len(records) - 1} readings")
    tab.go_back()
    assert tab.page.url == form
    expect(tab.status).to_be_empty()


def test_download_uses_current_values_and_map_job_cancels(tab, add_model, models, release_jobs):
    tab.open_url(add_model("vibration") + "/plan")
    tab.fill_field("Distance (m)", "600")
    tab.fill_field("Limit (mm/s)", "50")
    tab.set_latency()
    tab.get_field("Charge per delay (kg)").fill("140")
    tab.get_field("Charge per delay (kg)").press("ArrowUp")
    tab.get_field("Limit (mm/s)").fill("3")
    max_charge = bw.charge_limit(models["vibration"], distance=600, limit=3).max_charge
    expected_text = f"No-go: 150 kg per delay is over the largest charge, {max_charge:g} kg"
    assert expected_text in tab.download_file("Report").read_text("utf-8")
    tab.wait_until_idle()
    assert tab.get_number("#max-charge") == max_charge
    tab.set_latency(0)
    tab.get_control("Map").click()
    tab.click_control("Cancel")
    tab.get_control("Start it again").click()
    tab.click_control("Cancel")
    expect(tab.result).to_contain_text("cancelled")


def test_check_without_model_uses_latest_limit_and_permit(tab, user):
    tab.open_url(user.upload_file("week.csv", "Monitor,PVS\nFarm,4\nSchool,2\n"))
    tab.set_latency()
    tab.get_field("Missing units").select_option("metric")
    tab.open_link("Check a permit")
    tab.get_field("Limit").fill("3 mm/s")
    assert "1 within the limit, 1 over it" in tab.download_file("Report").read_text("utf-8")
    tab.set_latency(0)
    for level, expected_text in ((1, "0 within the limit"), (9, "2 within the limit")):
        tab.attach_file("rule", "consent.toml", PERMIT_TEMPLATE.format(level))
        expect(tab.result).to_contain_text(expected_text)
    expect(tab.page.get_by_role("option", name="consent", exact=True)).to_have_count(1)
    tab.get_field("Rule or permit").press_sequentially("DIN")
    expect(tab.get_field("Rule or permit")).to_have_value(re.compile("din4150"))


def test_receptor_edits_survive_navigation(tab, user, add_model):
    model = add_model("vibration")
    user.post(f"{model}/shot/keep", {"limit": "5"})
    tab.open_url(f"{model}/receptors")
    tab.attach_file("receptors", "houses.csv", "Name,Distance (m)\nHall,400\nBarn,900\n")
    expect(tab.result).to_contain_text("Governed by Hall")
    tab.click_control("Remove")
    expect(tab.result).not_to_contain_text("Hall")
    tab.click_control("Add a receptor")
    row = tab.page.locator("#editor tbody tr").last
    bounding_box = row.bounding_box()
    tab.page.keyboard.insert_text("Total")
    row.get_by_label("Distance").focus()
    expect(tab.result.locator("[data-code=missing-distance]")).to_contain_text("Total")
    assert row.bounding_box() == bounding_box
    tab.set_latency()
    tab.page.keyboard.type("60")
    tab.open_link("Charge table")
    tab.open_link("Receptors")
    expect(tab.result).to_contain_text("Governed by Total")
    row.get_by_label("Name").fill("Shed")
    tab.go_back()
    assert "Governed by Shed" in user.submit_form(f"{model}/receptors")


def test_design_option_opens_forecast(tab, add_model, models):
    tab.open_url(add_model("backbreak") + "/plan")
    tab.fill_field("Most backbreak (m)", "3")
    options = bw.design(models["backbreak"], 3).options
    burdens = tab.result.locator("tr", has_text="Burden (m)").first.inner_text().split()[2:]
    assert list(map(float, burdens)) == pytest.approx(options["burden"].tolist())
    tab.open_link("Option 1")
    option = options.loc[1]
    assert tab.get_number("#median") == pytest.approx(option["median"], rel=5e-3)
    for name, role in (("Burden (m)", "burden"), ("Spacing (m)", "spacing")):
        tab.fill_field(name, str(option[role] * 0.9))
    powder = re.search(r"powder factor ([\d.]+)", tab.page.inner_text("#followed"))[1]
    assert float(powder) == pytest.approx(option["powder_factor"] / 0.81, rel=5e-3)
    tab.fill_field("Burden (m)", "wide")
    expect(tab.result).to_contain_text("'wide'")
    expect(tab.get_field("Burden (m)")).to_have_attribute("aria-invalid", "true")


def test_site_creation_by_keyboard(tab):
    def move_focus(expected_text, key="Tab"):
        for _ in range(200):
            tab.page.keyboard.press(key)
            focused = tab.page.evaluate(
                "(x => (x.labels?.[0] ?? x).innerText)(document.activeElement)"
            )
            if focused == expected_text:
                return
        raise AssertionError(f"{expected_text} cannot be reached")

    def open_with_enter():
        with tab.page.expect_navigation():
            tab.page.keyboard.press("Enter")
        tab.wait_until_idle()

    tab.open_url("/files")
    with tab.page.expect_file_chooser() as choosing:
        # The browser starts to report choosers a moment after it is asked to.
        move_focus("Choose files")
        tab.page.keyboard.press("Space")
    with tab.page.expect_navigation():
        choosing.value.set_files(
            tab.build_file("pit.csv", vibration_records(blasts=3).to_csv(index=False))
        )
    move_focus("Start a site with these")
    open_with_enter()
    tab.set_latency()
    move_focus("Limit (mm/s)")
    tab.page.keyboard.type("50")
    move_focus("Continue to plan", "Shift+Tab")
    open_with_enter()
    expect(tab.result).to_contain_text("PPV at most 50 mm/s")
    assert tab.get_number("#max-charge") > 0


def test_invalid_settings_are_marked_unsaved(tab, small_site):
    tab.open_url(f"{small_site.url}/add")
    tab.open_link("Receptors and permit")
    tab.click_control("Make a permit")
    tab.get_field("The limit holds for").select_option("percent")
    tab.get_field("Vibration is measured as").select_option("vector")
    for label, text in {
        "Name of the permit": "Licence 8",
        "Vibration limit": "6",
        "Vibration never above": "10",
        "Share of the blasts (%)": "90",
    }.items():
        tab.get_field(label).fill(text)
    tab.click_control("Use this permit")
    expect(tab.result).to_contain_text("at most 6 mm/s for 90% of blasts")
    tab.click_control("Add a receptor")
    tab.set_latency()
    tab.page.keyboard.insert_text("Barn")
    tab.go_back()
    expect(tab.page.locator("#unsaved")).to_be_visible()
    assert "Barn" not in list(small_site.load_snapshot().receptors.table["receptor"])
    tab.open_link("Finish or discard them")
    row = tab.page.locator("#editor tbody tr").last
    row.get_by_label("Easting (m)").fill("512400")
    row.get_by_label("Northing (m)").fill("6248600")
    tab.open_link("Continue to plan")
    expect(tab.result.locator(".dials")).to_contain_text("Barn")
    expect(tab.page.locator("#unsaved")).to_have_count(0)
    tab.get_field("Blast id").fill("B027")
    assert "Barn" in tab.download_file("Issue this forecast").read_text("utf-8")
    assert small_site.track_record().waiting == ["B027"]


def test_new_drill_plan_clears_excluded_rows(tab, user, small_site):
    first = user.attach_file("holes", "first.csv", DRILL_PLAN_TEMPLATE.format("-"))
    user.post(f"{small_site.url}/holes/keep", {"holes": first, "exclude_rows": "3"})
    tab.open_url(f"{small_site.url}/holes")
    expect(tab.get_field("Rows to exclude")).to_be_visible()
    expect(tab.result.locator(".headline")).to_contain_text("Go")
    tab.attach_file("holes", "next.csv", DRILL_PLAN_TEMPLATE.format(300))
    expect(tab.result.locator(".headline")).to_contain_text("No-go")


def test_externally_edited_site_is_refitted(tab, user, small_site, release_jobs):
    path = small_site.folder / "readings.csv"
    lines = path.read_text("utf-8").splitlines(keepends=True)
    path.write_text("".join(lines[:9]), "utf-8")
    values = dict(zip(("set:blast_x", "set:blast_y"), map(str, PIT_CENTRE), strict=True))
    user.post(f"{small_site.url}/plan/keep", values)
    assert "X-Job" in user.http.post(f"{small_site.url}/plan", data=values).headers
    tab.page.goto(f"{tab.server.url}{small_site.url}/plan")
    expect(tab.get_control("Cancel")).to_be_visible()
    release_jobs()
    assert tab.get_number("#max-charge") == small_site.plan(PIT_CENTRE).max_charge


def test_corrected_readings_are_accepted_with_one_click(tab, user, add_site):
    site = add_site(name="Pit", limit="5mm/s")
    week = "Blast,Monitor,PVS (mm/s)\nB1,Farm,{}\n"
    user.post(user.upload_file("week.csv", week.format(4), site.url) + "/add")
    tab.open_url(user.upload_file("week.csv", week.format(6), site.url))
    tab.click_control("Add to Pit")
    expect(tab.status).to_contain_text("Nothing was added")
    tab.open_link("“Accept the changes”")
    expect(tab.page.locator("#added")).to_contain_text("1 corrected. Verdict: exceeds")


def test_remaining_tools_fit_viewport(tab, user, small_site, waveform_csv):
    for name, role, content in (
        ("retime", "holes", DRILL_PLAN_TEMPLATE.format(35)),
        ("waveform", "waveform", waveform_csv),
    ):
        user.post(f"{small_site.url}/{name}/keep", {role: user.attach_file(role, "a.csv", content)})
    for name in ("retime", "waveform", "return", "complaint"):
        tab.open_url(f"{small_site.url}/{name}")
        expect(tab.result.locator("figure svg").first).to_be_visible()


def test_history_buttons_cancel_and_undo(tab, add_site):
    site = add_site(limit="5mm/s", receptors=build_example_receptors().head(1))
    site.plan(PIT_CENTRE, 20, issue="B 9&1")
    tab.open_url(f"{site.url}/history")
    tab.page.get_by_text("Mark as not fired").click()
    expect(tab.page.locator("#revisions")).to_contain_text("Blast B 9&1 was not fired")
    tab.page.get_by_label(f"Undo revision {site.list_revisions()[-1].id}").click()
    expect(tab.page.locator("#waiting")).to_contain_text("B 9&1")


def test_double_click_removes_one_receptor_and_permit_opens_for_editing(tab, small_site):
    permit = b'[ppv]\nunit = "mm/s"\nquantity = "vector"\nlimit = 6\n'
    small_site.update_settings({"permit": {"limit": "consent.toml"}}, {"consent.toml": permit})
    tab.open_url(f"{small_site.url}/settings")
    receptor_count = len(small_site.load_snapshot().receptors)
    tab.get_control("Remove").dblclick()
    tab.wait_until_idle()
    assert len(small_site.load_snapshot().receptors) == receptor_count - 1

    tab.click_control("Make a permit")
    assert tab.get_field("Vibration limit").input_value() == "6"
    tab.fill_field("Limit on airblast", "loud")
    tab.click_control("Use this permit")
    assert tab.get_field("Limit on airblast").get_attribute("aria-invalid") == "true"
    tab.fill_field("Limit on airblast", "115")
    tab.click_control("Use this permit")
    assert (small_site.folder / "consent.toml").read_text("utf-8").count("limit") == 2


def test_new_receptor_keeps_its_monitor_when_renamed_before_reload(tab, unfitted_site):
    tab.open_url(f"{unfitted_site.url}/settings")
    tab.fill_field("Distance (m)", "400")
    for name in ("the school", "SCHOOL.", "St Mary"):
        tab.fill_field("Name", name)
    receptors = unfitted_site.load_snapshot().receptors.table
    assert receptors[["receptor", "monitor"]].to_numpy().tolist() == [["St Mary", "School"]]


def test_reading_is_found_and_corrected_by_keyboard(tab, unfitted_site):
    keyboard = tab.page.keyboard
    tab.open_url(unfitted_site.url)
    tab.page.locator(".chart > svg").press("End")
    expect(tab.page.locator(".tooltip")).to_contain_text("School: 9 mm/s, limit 5 mm/s. Exceeds")
    with tab.page.expect_navigation():
        keyboard.press("Enter")
    tab.get_field("Peak vector sum (mm/s)").fill("0.9")
    tab.get_field("Reason").fill("Misread")
    keyboard.press("Enter")
    with tab.page.expect_navigation():
        tab.get_control("“Accept the changes”").press("Enter")
    tab.wait_until_idle()
    assert unfitted_site.check().exceeds == 0

    tab.get_control("Blast").press("Enter")
    expect(tab.page.locator("[aria-sort=ascending] a")).to_be_focused()
    tab.get_field("Search").press_sequentially("farm")
    expect(tab.page.locator("#data-table tbody tr")).to_have_count(1)
    tab.page.get_by_role("cell", name="Farm").click()
    expect(tab.get_field("Monitor")).to_be_focused()


def test_dates_are_picked_and_dark_page_prints_light(tab, unfitted_site):
    def get_text_colour():
        return tab.result.evaluate("element => getComputedStyle(element).color")

    tab.open_url(f"{unfitted_site.url}/return")
    tab.click_control("Last month")
    last_day = datetime.date.today().replace(day=1) - datetime.timedelta(days=1)
    expect(tab.result).to_contain_text(f"{last_day:%Y-%m}-01 to {last_day}")
    tab.get_control("Open the calendar for From").click()
    tab.page.locator("[data-field=start] [type=date]").fill("2026-03-05")
    expect(tab.result).to_contain_text("0 within the limit, 1 over it")

    light_colour = get_text_colour()
    try:
        tab.page.emulate_media(color_scheme="dark")
        assert get_text_colour() != light_colour
        tab.page.emulate_media(media="print")
        assert get_text_colour() == light_colour
        text = PdfReader(io.BytesIO(tab.page.pdf())).pages[0].extract_text()
    finally:
        tab.page.emulate_media(color_scheme="null", media="null")
    assert "1 over it" in text
    assert "Add readings" not in text
