"""The rules for titles, notes, cover sheets and remarks. All logs are synthetic."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.io import ColumnParser
from blastwise.quantities import AIRBLAST, PPV
from blastwise.records import Records
from blastwise.report.export import export
from tests.assertions import raises_code
from tests.io.helpers import CANNOT_COMPARE, PASSES, get_statuses

TWO_MONITOR_LOG = "Date,Monitor,PPV (mm/s)\n2025-03-01,Farm,2.2\n2025-03-08,Church,3.1\n"
LOG_HEADER = "Date,Monitor,PPV (mm/s)\n"
NAMED_LOG = f"{LOG_HEADER}2025-03-01,Farm,2.6\n2025-03-08,Church,3.1\n2025-03-15,Farm,1.2\n"
UNNAMED_LOG = "Date,PPV (mm/s)\n2025-03-01,1.2\n2025-03-08,3.1\n"
HEADER = ["Blast", "Date", "Monitor", "Distance (m)", "MIC (kg)", "PVS (mm/s)", "Airblast (dBL)"]
FARM_PPV = [1.4, 1.9, 1.2, 2.6, 1.7, 3.14]
CHURCH_PPV = [0.6, 0.9, 0.7, 1.1, 0.8, 2.4]
ROWS = [
    [f"B{index + 1}", f"2025-03-{14 + index}", monitor, distance - 20 * index, charge, ppv, level]
    for index, charge in enumerate([40, 55, 35, 70, 45, 80])
    for monitor, distance, ppv, level in (
        ("Farm", 450, FARM_PPV[index], 106.5 + index),
        ("Church", 750, CHURCH_PPV[index], 101.5 + index),
    )
]
ALL_PPV = sorted(FARM_PPV + CHURCH_PPV)
SUMMARY_HEADER = ["Monitor", "Blasts", "Max PVS (mm/s)", "Mean PVS (mm/s)"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Limit 5 mm/s (church 2)", [PASSES, CANNOT_COMPARE]),
        ("Limit 2/5 mm/s", [CANNOT_COMPARE, CANNOT_COMPARE]),
        ("Church triggered at 12.4 mm/s", [PASSES, CANNOT_COMPARE]),
        ("Not to exceed 1 mm/s", [CANNOT_COMPARE, CANNOT_COMPARE]),
    ],
)
def test_title_that_may_change_a_pass_blocks_it(read, line, expected):
    assert get_statuses(read(f"{line}\n{TWO_MONITOR_LOG}")) == expected


def test_named_standard_is_printed_and_not_applied(read):
    compliance = bw.check(read(f"Limit: DIN 4150\n{TWO_MONITOR_LOG}"), "5mm/s")
    assert compliance.verdict == PASSES
    assert "Text in row 1: Limit: DIN 4150" in compliance.notes


def test_harmless_titles_and_footers_do_not_block_passes(read):
    lines = """Compliance report (AS 2187.2)
Limit 5 mm/s (condition 3)
Geo trigger 2 mm/s; range 0.5-254 mm/s
PPV range 2.2-3.1 mm/s
Monitors trigger at 0.5 mm/s or 100 dBL
Average PPV 2.65 mm/s
Farm: highest 2.2 mm/s
No blast exceeded the 10 mm/s limit
Blasts above 10 mm/s: none
Church monitor installed March 12
"""
    log = "Monitor,PPV (mm/s),Airblast (dB)\nFarm,2.2,105\nChurch,3.1,110\n"
    assert get_statuses(read(f"{lines}{log}\n{lines}")) == [PASSES, PASSES]


def list_non_passing_values(records, limit="5mm/s"):
    """Return the values that do not pass ``limit``, in row order."""
    readings = bw.check(records, limit).readings.sort_index()
    return readings.loc[readings["status"] != "passes", "value"].tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Church: limit 2 mm/s\n{NAMED_LOG}", [3.1]),
        (f"{NAMED_LOG}\nThe limit at the church is 0.08 in/s\n", [3.1]),
        (f"Limit-2mm/s/115dB\n{NAMED_LOG}", [2.6, 3.1]),
        (f"Limit (mm/s):,2\n{NAMED_LOG}", [2.6, 3.1]),
        (f"St Mary's - Grenzwert 2 mm/s\n\n{UNNAMED_LOG}", [3.1]),
        (
            f"Farm: limit 4 mm/s\n{UNNAMED_LOG}\nChurch: limit 1 mm/s\n{UNNAMED_LOG}",
            [1.2, 3.1],
        ),
        (f"Church: limit 2 mm/s\n{NAMED_LOG}\nApril\n{NAMED_LOG}", [3.1, 3.1]),
        (NAMED_LOG.replace("Church", "Church (limit 2 mm/s)"), [3.1]),
        (UNNAMED_LOG.replace("(mm/s)", "(limit 2 mm/s)"), [3.1]),
        ("Monitor,Limit,PPV (mm/s)\nChurch,2,1\n,,3\nFarm,,4\nChurch,,2.5\n", [3, 2.5]),
    ],
)
def test_explicit_limit_applies_to_named_monitors(read, text, expected):
    assert list_non_passing_values(read(text)) == expected


def test_title_limit_is_never_looser_and_keeps_counting_rule(read):
    records = read(f"Limit 10 mm/s\n{NAMED_LOG}")
    assert (list_non_passing_values(records, "3mm/s"), list_non_passing_values(records, None)) == (
        [3.1],
        [],
    )
    days = "".join(
        f"2025-{1 + n // 2:02}-{1 + n % 2 * 27:02},{6 if n == 9 else 1}\n" for n in range(24)
    )
    records = read(f"Limit 5 mm/s\nDate,PCPV (mm/s)\n{days}")
    assert bw.check(records, "as2187-sensitive").verdict == "passes"


@pytest.mark.parametrize(
    ("line", "below"),
    [
        ("Church 12.4 mm/s", False),
        ("Church 2 mm per second", False),
        ("School: limit 2 mm/s", False),
        ("Night limit 1 mm/s", True),
        ("Limit = 2", False),
        ("Trigger 0.5 mm/s; vibration must stay below 2 mm/s", True),
        ("Consent limit 2 mm/s (95%) 10 mm/s (max)", False),
    ],
)
def test_suspected_level_blocks_a_pass_until_its_row_is_excluded(read, line, below):
    text, row = (f"{NAMED_LOG}\n{line}\n", 6) if below else (f"{line}\n{NAMED_LOG}", 1)
    assert 3.1 in list_non_passing_values(read(text))
    assert list_non_passing_values(read(text, exclude_rows=row)) == []


@pytest.mark.parametrize(
    "line",
    [
        "Acme Quarries Limited 2025; AS 2187.2",
        "Limit 5 mm/s and 115 dB",
        "Trigger level (mm/s):,0.5",
        "Geo range 254 mm/s",
        "Limit 5 mm/s (95% of blasts); never 10 mm/s",
        "Highest reading 3.1 mm/s",
        "All readings were below 4 mm/s",
        "Licence No:,12",
    ],
)
def test_harmless_line_does_not_block_passes(read, line):
    assert list_non_passing_values(read(f"{line}\n{NAMED_LOG}\n{line}\n")) == []


def test_title_with_comma_is_annotated(read):
    assert list_non_passing_values(read(f"Church 12.4 mm/s, complaint received\n{NAMED_LOG}")) == [
        3.1
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"Church: limit 2 mm/s\n{NAMED_LOG}".replace("Farm", "Church tower"),
        f"{UNNAMED_LOG}School: limit 1 mm/s\n2025-03-09,0.5\n",
        f"{NAMED_LOG}\nDate,Monitor,Airblast (dB)\n2025-03-01,Farm,112\n\nChurch read 12.4 mm/s\n",
    ],
)
def test_level_with_an_uncertain_scope_blocks_a_pass(read, text):
    assert bw.check(read(text), "5mm/s").verdict == "cannot_compare"


def test_exceeded_explicit_limit_does_not_stop_a_fit(read):
    rows = "".join(
        f"{n},{40 + n},{100 * n},{900 / (n + n % 2) ** 1.6 / 30:.2f}\n" for n in range(1, 13)
    )
    records = read(f"Limit 2 mm/s\nBlast,MIC (kg),Distance (m),PPV (mm/s)\n{rows}")
    assert bw.fit(records, model="usbm").target == "ppv"


@pytest.mark.parametrize(
    "remark", ["limit here is 2 mm/s", "next door 12.4 mm/s over limit", "12.4"]
)
def test_remark_with_level_blocks_pass(read, remark):
    records = read(f"Monitor,PPV (mm/s),Notes\nChurch,1,{remark}\nChurch,3,ok\nFarm,1,ok\n")
    assert bw.check(records, "5mm/s").cannot_compare == 1


@pytest.mark.parametrize(
    ("text", "limit", "expected"),
    [
        ("PPV (mm/s),Notes\n1,geophone not coupled\n2,mic faulty\n3,not clipped", "5mm/s", [1]),
        ("Monitor,Airblast (dB)\nFarm,0.02\nShop,112", "120dB", [0.02]),
        ("Monitor,PPV (mm/s),Limit (%)\nFarm,12,240", "5mm/s", [12]),
        ("PCPV (mm/s),Sample frequency (Hz)\n12,1024", "din4150-dwelling", [12]),
        ("Monitor,PPV (mm/s),Permit\nFarm,12,4471", "5mm/s", [12]),
        ("Monitor,PPV (mm/s),Airblast (dB),Limit\nFarm,12,110,115", "5mm/s", [12]),
    ],
)
def test_misleading_column_does_not_produce_pass(read, text, limit, expected):
    assert list_non_passing_values(read(text), limit) == expected


def test_unreadable_component_blocks_pass(read):
    text = "Tran (mm/s),Vert (mm/s),Long (mm/s),PPV (mm/s)\n1,12.4?,2,2\n1,,2,2\n"
    statuses = bw.check(read(text), "5mm/s").readings["status"].tolist()
    assert statuses == ["cannot_compare", "passes"]


def build_frame(rows):
    width = max(map(len, rows))
    return pd.DataFrame([[*row, *[""] * (width - len(row))] for row in rows], dtype=object)


@pytest.fixture
def write_log(tmp_path):
    """Return a function that saves ROWS with one text. A remark goes on the last row."""

    def save_file(position, content):
        rows = [HEADER, *ROWS]
        sheets = {}
        if position == "title":
            rows = [[content], [], *rows]
        elif position == "footer":
            rows = [*rows, [], [content]]
        elif position == "remark":
            rows = [[*HEADER, "Comments"], *ROWS[:-1], [*ROWS[-1], content]]
        elif position == "footnote":
            rows = [*rows[:-1], [*ROWS[-1][:5], "2.4*", 106.5], [], [content]]
        elif position == "column":
            rows = [[*HEADER, content[0]], *([*row, content[1]] for row in ROWS)]
        else:
            sheets[position] = content
        if not sheets:
            build_frame(rows).to_csv(tmp_path / "log.csv", header=False, index=False)
            return tmp_path / "log.csv"
        with pd.ExcelWriter(tmp_path / "log.xlsx", engine="xlsxwriter") as writer:
            for name, cells in (sheets | {"Log": rows}).items():
                build_frame(cells).to_excel(writer, sheet_name=name, header=False, index=False)
        return tmp_path / "log.xlsx"

    return save_file


def get_ppv_with_status(records, status, limit="5mm/s"):
    readings = bw.check(records, limit).readings
    return sorted(readings.loc[readings["status"] == status, "ppv_value"])


HARMLESS_LOGS = [
    ("title", "Acme Quarries Limited - blast monitoring 2025"),
    ("title", "Compliance report (AS 2187.2), licence 4471, condition 12"),
    ("title", "Internal target 2 mm/s; licence 5 mm/s"),
    ("title", "Limit 5 mm/s (alert level 2 mm/s)"),
    ("title", "Limit 5 mm/s and 115 dB"),
    ("title", "Limit 5 mm/s for 95% of blasts, max 10 mm/s; 115 dBL, never over 120 dBL"),
    ("title", "Limit 5 mm/s, 0.5 mm/s trigger"),
    ("title", "Trigger threshold 0.3 mm/s or 100 dB; range 254 mm/s"),
    ("title", "Design PPV 2 mm/s, to stay well under the limit"),
    ("title", "Umbral de disparo 0,5 mm/s; límite 5 mm/s"),
    ("title", "Auslöseschwelle 0,3 mm/s, Messbereich 100 mm/s"),
    ("title", "Seuil de déclenchement 0,5 mm/s"),
    ("title", "Site speed limit 25. MIC limit 80 kg"),
    ("title", "Permit 123: trigger 0.5 mm/s"),
    ("remark", "Shot near a fault, in saturated ground"),
    ("title", "Assessed against DIN 4150-3"),
    ("footer", "For comparison, cosmetic damage is not expected below 15 mm/s (BS 7385-2)."),
    ("footer", "People can feel vibration from about 0.5 mm/s."),
    ("footer", "The threshold of perception is 0.3 mm/s; a slammed door gives 12 mm/s."),
    ("footer", "Readings below 0.5 mm/s are not recorded by the units."),
    ("footer", "Max PPV this month: 3.1 mm/s"),
    ("footer", "All results within limits, average 1.5 mm/s"),
    ("footer", "Farm: highest 3.14 mm/s. Church: highest 2.4 mm/s"),
    ("footer", "Last year's highest reading was 7.2 mm/s, before the pit moved"),
    ("footer", "No blast exceeded the 10 mm/s limit"),
    ("footer", "2 blasts were above 2 mm/s, and both drew a complaint"),
    ("footer", "Contact: J Smith, 0412 555 019, 12 Quarry Rd. Rev 2.1, page 1 of 2"),
    ("footer", "Church monitor moved 3.5 m on 2025-03-16; drilling cost $14.50 per metre"),
    ("footer", "Weather: fine, 1013 hPa, wind under 15 km/h; background noise 45 dBA"),
    ("footer", "The instruments can read up to 254 mm/s and 148 dB"),
    ("footnote", "* attended by the council's officer"),
    ("footnote", "* second shot of the day, not clipped"),
    ("remark", "Loose rock on the face, scaled before loading"),
    ("remark", "Resident disturbed by the siren; dog got loose"),
    ("remark", "Faulty detonator replaced before firing"),
    ("remark", "Coupling checked, not loose or disturbed; no sign of clipping"),
    ("remark", "No exceedance. Wind exceeded 20 km/h"),
    ("remark", "Over the internal target of 2 mm/s"),
    ("remark", "Predicted 1.8 mm/s"),
    ("remark", "Within limit at 2.4 mm/s"),
    ("remark", "Complaint: windows rattled. Told them that the limit is 5 mm/s"),
    ("remark", "Sin novedad, geófono no saturado"),
    ("column", ("Internal target (mm/s)", 2)),
    ("column", ("Weather", "Overcast, 12.5 C")),
    ("column", ("Cost ($)", 5400)),
    ("Cover", [["Acme Quarry"], ["Licence limit 5 mm/s"], ["Site target 2 mm/s"], ["Rev 1.2"]]),
    ("About", [["Site", "North pit"], ["Year", 2025], ["Licence limit", "5 mm/s"]]),
    ("About", [["Blast log"], ["Licence no", 4471], ["Trigger level (mm/s)", 0.5]]),
    ("footer", "Any reading over 10 mm/s is reported to the council"),
    ("footer", "No blast was recorded above 120 dB"),
    ("column", ("Action", "Alert sent at 2 mm/s")),
    ("Instruments", [["Serial", "Due", "Range (mm/s)"], ["UM1", "2026-09-14", 254]]),
    ("Units", [["Monitor", "Sensitivity", "Resolution (mm/s)"], ["Farm", 28.8, 0.008]]),
    ("Calibration", [["Serial", "Reference (mm/s)", "Indicated (mm/s)"], ["UM1", 10, 10.1]]),
    ("Complaints", [["Date", "Caller", "Complaint"], ["2025-03-19", "Mrs Lee", "Felt at 2 mm/s"]]),
    ("Costs", [["Blast", "Drilling cost", "Explosives cost"], ["B1", 5200, 8100]]),
    ("Contacts", [["Name", "Role", "Phone"], ["J Smith", "Shotfirer", "0412 555 019"]]),
    ("Summary", [SUMMARY_HEADER, ["Farm", 6, 3.1, 1.99], ["Church", 6, 2.4, 1.08]]),
]


@pytest.mark.parametrize(("position", "content"), HARMLESS_LOGS)
def test_harmless_log_is_accepted_by_check_and_fit(write_log, position, content):
    records = bw.read_records(write_log(position, content))
    records.require_fully_parsed()
    assert get_ppv_with_status(records, "passes") == ALL_PPV
    assert bw.fit(records, model="usbm").evidence.rows_used == len(ROWS)


@pytest.mark.parametrize(
    ("position", "content", "expected"),
    [
        ("title", "Church: limit 2 mm/s", [2.4]),
        ("title", "Limit 3 mm/s and 110 dB", [1.7, 3.14]),
        ("title", "Farm: limit 3 mm/s; Church: limit 1 mm/s", [1.1, 2.4, 3.14]),
        ("title", "Límite de vibración: 2,5 mm/s", [2.6, 3.14]),
        ("title", "Mic limit 111 dB", [3.14]),
        ("title", "Grenzwert 3 mm/s", [3.14]),
        ("footer", "The limit at the church is 0.08 in/s", [2.4]),
    ],
)
def test_explicit_limit_applies(write_log, position, content, expected):
    records = bw.read_records(write_log(position, content))
    records.require_fully_parsed()
    assert get_ppv_with_status(records, "exceeds") == expected
    assert get_ppv_with_status(records, "cannot_compare") == []


HARMFUL_LOGS = [
    ("title", "Night limit 2.5 mm/s", [2.6, 3.14]),
    ("title", "Night time limit 3 mm/s", [3.14]),
    ("title", "Limit 5 mm/s. Heritage wall 3 mm/s", [3.14]),
    ("title", "School: limit 3 mm/s", [3.14]),
    ("title", "Limit = 3", [3.14]),
    ("title", "Limit 5 mm/s (church 2)", [2.4]),
    ("title", "Limits: Farm 5 mm/s, Church 2 mm/s", [2.4]),
    ("title", "Limit 3/5 mm/s", [3.14]),
    ("title", "Limit 2 mm/s except at Farm", [2.4, 2.6, 3.14]),
    ("title", "Limit at the Rifle Range 3 mm/s", [3.14]),
    ("title", "Not to exceed 3 mm/s", [3.14]),
    ("title", "No debe superar 3 mm/s", [3.14]),
    ("title", "Overpressure must stay below 111 dB", [3.14]),
    ("footer", "Trigger 0.5 mm/s; vibration must stay below 3 mm/s", [3.14]),
    ("footer", "The council has imposed a 2 mm/s limit at the church since May", [2.4]),
    ("footer", "Heritage wall: max 3 mm/s", [3.14]),
    ("footer", "Church 2 mm per second", [2.4]),
    ("footer", "Church read 12.4 mm/s", sorted(CHURCH_PPV)),
    ("footer", "The spare unit recorded 0.5 in/s on 3 March", ALL_PPV),
    ("Cover", [["Acme Quarry"], ["Vibration must stay below 3 mm/s"]], [3.14]),
    ("Cover", [["Acme Quarry"], ["On 3 March the church read 12.4"]], sorted(CHURCH_PPV)),
    ("About", [["Site", "North pit"], ["Vibration limit", 3]], [3.14]),
    ("column", ("Action", "Keep below 3 mm/s"), [3.14]),
    ("remark", "limit here is 1 mm/s", [1.1, 2.4]),
    ("remark", "next door measured 12.4 mm/s", [2.4]),
    ("remark", "12.4", [2.4]),
    ("remark", "geophone was loose", [2.4]),
    ("remark", "No complaints. Unit knocked over by cattle", [2.4]),
    ("remark", "no trigger at first geophone loose", [2.4]),
    ("remark", "geophone in loose rock", [2.4]),
    ("remark", "not coupled", [2.4]),
    ("remark", "Out of calibration", [2.4]),
    ("remark", "Geófono suelto", [2.4]),
    ("remark", "Leitura inválida", [2.4]),
    ("remark", "Messung übersteuert", [2.4]),
    ("remark", "Capteur défectueux", [2.4]),
    ("remark", "Limit exceeded, reported to the council", [2.4]),
    ("footnote", "* sensor disturbed", [2.4]),
    ("footnote", "* estimated", [2.4]),
]


@pytest.mark.parametrize(("position", "content", "expected"), HARMFUL_LOGS)
def test_harmful_text_blocks_passes_without_stopping(write_log, position, content, expected):
    records = bw.read_records(write_log(position, content))
    records.require_fully_parsed()
    assert get_ppv_with_status(records, "cannot_compare") == expected
    assert bw.check(records, "5mm/s").verdict == "cannot_compare"
    assert get_ppv_with_status(records, "exceeds", "2.3mm/s") == [2.4, 2.6, 3.14]


@pytest.mark.parametrize(
    ("position", "content", "options"),
    [
        ("title", "Night limit 3 mm/s", {"exclude_rows": 1}),
        ("footer", "Church read 12.4 mm/s", {"exclude_rows": 15}),
        ("remark", "limit here is 1 mm/s", {"ignore": "Comments"}),
        ("Cover", "Vibration must stay below 3 mm/s", {"ignore": "Cover"}),
    ],
)
def test_blocking_text_is_the_reason_until_it_is_set_aside(write_log, position, content, options):
    path = write_log(position, [["Acme"], [content]] if position == "Cover" else content)
    readings = bw.check(path, "5mm/s").readings
    assert content in readings.loc[readings["status"] != "passes", "reason"].iloc[0]
    assert bw.check(bw.read_records(path, **options), "5mm/s").verdict == "passes"


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Limit 5 mm/s", "passes"),
        ("Licence condition 3: limit 5 mm/s for 95% of blasts", "passes"),
        ("Night limit 2 mm/s", "cannot_compare"),
        ("Limit 2 mm/s", "exceeds"),
    ],
)
def test_counting_allowance_does_not_cover_a_stricter_limit(read, title, expected):
    # AS 2187.2 allows one blast in 24 to be over 5 mm/s.
    rows = [f"2025-{1 + n // 2:02}-{1 + n % 2 * 27:02},{6 if n == 9 else 1}" for n in range(24)]
    records = read("\n".join([title, "Date,PCPV (mm/s)", *rows]))
    assert bw.check(records, "as2187-sensitive").verdict == expected


def test_explicit_limit_never_lets_more_pass(write_log):
    records = bw.read_records(write_log("title", "Limit 10 mm/s"))
    assert get_ppv_with_status(records, "exceeds", "3mm/s") == [3.14]
    assert get_ppv_with_status(records, "passes", None) == ALL_PPV


def test_findings_are_given_per_reading_in_the_readings_unit(read):
    text = "Church: limit 0.1 in/s\nNight limit 110 dB\nMonitor,PPV (mm/s),Airblast (dB),Notes\n"
    records = read(f"{text}Farm,1,100,mic faulty\nChurch,2,101,\n")
    np.testing.assert_allclose(records.get_explicit_limits(PPV), [np.nan, 2.54])
    np.testing.assert_allclose(records.get_suspected_limits(PPV), [np.nan, np.nan])
    np.testing.assert_allclose(records.get_suspected_limits(AIRBLAST), [110, 110])
    assert records.failed_sensors(PPV).tolist() == [False, False]
    assert records.failed_sensors(AIRBLAST).tolist() == [True, False]
    assert records.remarks.tolist() == ["mic faulty", ""]
    assert records.annotations == ["row 1: Church: limit 0.1 in/s", "row 2: Night limit 110 dB"]


def test_check_uses_stored_findings(read):
    table = read("PPV (mm/s)\n3\n3\n3\n3\n").parsed
    flags = ["excluded", "confirmed", "unfired", "firing_stated", "firing_doubted", "exceeded"]
    flags += ["ppv_fault", "airblast_fault", "ppv_exceeded", "airblast_exceeded"]
    metadata = pd.DataFrame(False, table.raw.index, flags).assign(
        ppv_explicit_limit=[2, np.nan, np.nan, np.nan],
        ppv_suspected_limit=[np.nan, 2, 0, 4],
        airblast_explicit_limit=np.nan,
        airblast_suspected_limit=np.nan,
        remark="",
        source_file="",
        source_row=np.nan,
    )
    records = Records.from_stored(table, metadata, ColumnParser(table), Path("readings.csv"))
    statuses = bw.check(records, "5mm/s").readings["status"].tolist()
    assert statuses == ["exceeds", "cannot_compare", "cannot_compare", "passes"]


def test_other_text_is_shown_beside_the_verdict(read, cli, tmp_path):
    records = read("North <b>pit</b>\nMonitor,PPV (mm/s),Notes\nA,1,rain\nB,2,rain\nC,1,\n")
    expected = ["Text in row 1: North <b>pit</b>", "Remark in rows 3-4: rain"]
    arguments = ["check", str(records.paths[0]), "--limit", "5mm/s"]
    assert set(expected) <= set(cli(*arguments).out.splitlines())
    assert set(expected) <= set(json.loads(cli(*arguments, "--json").out)["notes"])
    page = export(bw.check(records, "5mm/s"), tmp_path / "check.html").read_text("utf-8")
    assert "North &lt;b&gt;pit&lt;/b&gt;" in page
    assert expected[1] in page


def test_shown_text_is_capped_with_levels_first():
    remarks = [f"ticket {number} {'x' * 500}" for number in range(99)] + ["target 2 mm/s"]
    notes = bw.check(pd.DataFrame({"PPV (mm/s)": 1.0, "Notes": remarks}), "5mm/s").notes
    assert notes[0] == "Remark in row 101: target 2 mm/s"
    assert notes[-1] == "Not shown: 80 further remarks."
    assert max(map(len, notes)) < 250


@pytest.mark.parametrize("line", ["2025-03-20;Farm;12.4", "B7|2025-03-20|Farm|12.4|110"])
def test_reading_with_another_separator_stops_a_check(write_log, line):
    with raises_code("unparsed-content") as raised:
        bw.check(write_log("footer", line), "5mm/s")
    raised.match("row 15 ")


@pytest.mark.parametrize("row", [["Farm", 6, 12.4, 1.99], ["School", 6, 2.4, 1.08]])
def test_summary_that_the_log_does_not_support_is_never_dropped(write_log, row):
    records = bw.read_records(write_log("Summary", [SUMMARY_HEADER, row]))
    assert len(records) == len(ROWS) + 1


@pytest.mark.parametrize(
    ("note", "has_limit"),
    [
        ("Speed limit 40", False),
        ("Load limit 5 t on bridge", False),
        ("Height limit: 3.5", False),
        ("Trigger 0.5 mm/s", False),
        ("limit 2", True),
        ("Speed limit 40; vibration limit 2", True),
        ("old: 2 mm/s", True),
        ("keep under 2 mm/s", True),
        ("owner's target is 2 mm/s", True),
        ("plaster damage above 2 mm/s", True),
    ],
)
def test_receptor_list_stops_only_for_a_vibration_level(read, note, has_limit):
    records = read(f"Name,Distance (m),Access\nSchool,300,{note}\nFarm,200,Gate code 1234\n")
    assert bool(records.unaccounted()) is has_limit


def test_joined_blast_log_may_have_targets(read, write):
    text = "Blast,MIC (kg),Target PPV (mm/s),Notes\n1,50,2,designed for 2 mm/s\n"
    records = read("Blast,PPV (mm/s)\n1,3\n", blast_log=write(text, "blasts.csv"))
    assert bw.check(records, "5mm/s").verdict == "passes"


@pytest.mark.parametrize(("unit", "expected"), [("mm/s", "5 mm/s"), ("in/s", "5 in/s")])
def test_bare_limit_is_shown_in_the_records_unit(read, unit, expected):
    compliance = bw.check(read(f"Monitor,PPV ({unit})\nFarm,3\n"), 5)
    assert compliance.to_dict()["limit"]["name"] == expected
    assert compliance.limit.describe() == f"PPV at most {expected}."


@pytest.mark.parametrize(("name", "has_hint"), [("Школа", True), ("School", False)])
def test_unmatched_non_ascii_receptor_mentions_the_encoding(read, name, has_hint):
    records = read("Monitor,PPV (mm/s)\nFarm,3\n")
    notes = bw.check(records, "5mm/s", receptor_limits={name: ["2mm/s"]}).notes
    assert ("encoding" in " ".join(notes)) is has_hint
    monitors = pd.DataFrame({"Name": ["Farm"], "Distance (m)": [300]})
    notes = bw.check(read(f"Monitor,PPV (mm/s)\n{name},3\n", monitors=monitors), "5mm/s").notes
    assert ("encoding" in " ".join(notes)) is has_hint


@pytest.mark.parametrize(
    "rows",
    [
        [["Place", "Result (mm/s)"], ["School", 12.4]],
        [["Limits"], ["Heritage wall", "2 mm/s"]],
        [["Church", 12.4]],
    ],
)
def test_two_column_sheet_of_values_is_not_a_cover(write_log, rows):
    with raises_code("unparsed-content") as raised:
        bw.check(write_log("Extra", rows), "5mm/s")
    raised.match("Extra")


def test_limit_in_remark_of_dropped_statistics_row_blocks_passes(read):
    rows = "A,50,700,1,\nB,90,900,2,\nC,60,750,3,\nD,70,800,2,\n,90,900,3,limit 2.5 mm/s\n"
    records = read(f"Blast,MIC (kg),Distance (m),PPV (mm/s),Notes\n{rows}")
    assert "summary-rows" in get_codes(records.notes)
    assert get_statuses(records) == [PASSES, PASSES, CANNOT_COMPARE, PASSES]
