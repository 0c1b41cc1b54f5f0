"""Synthetic waveforms, and their text in each manufacturer's layout."""

import numpy as np

AXES = ("Tran", "Vert", "Long")


def build_burst(amplitude, frequency, rate=1024, seconds=2.0, start=0.25, cycles=3):
    """Return whole cycles of a sine, in a record that is otherwise zero."""
    phase = (np.arange(round(rate * seconds)) / rate - start) * frequency
    return amplitude * np.sin(2 * np.pi * phase) * ((phase >= 0) & (phase <= cycles))


def build_components(rate=1024, sizes=(2, 4, 3)):
    return np.array([build_burst(amplitude, 16, rate) for amplitude in sizes])


def format_instantel(samples, rate=1024, layout="blastware", unit="mm/s", mic=None, **changes):
    """``mic`` is the unit and the samples of a microphone."""
    entries = {
        "Event Type": "Full Waveform",
        "Serial Number": "UM1",
        "Event Time": "14:00:05",
        "Event Date": "March 21, 2024",
        "Pre-trigger Length": "-0.250 sec",
        "Record Time": f"{samples.shape[1] / rate - 0.25:.3f} sec",
        "Sample Rate": f"{rate} sps",
        "Calibration": "January 5, 2024 by Instantel",
        "Units": f"{unit} and {mic[0] if mic else ''}",
        "Geo Range": "254.0 mm/s",
        **{f"{a} PPV": f"{abs(x).max():.4f} {unit}" for a, x in zip(AXES, samples, strict=False)},
        "Peak Vector Sum": f"{np.linalg.norm(samples[:3], axis=0).max():.4f} {unit}",
    } | {key.replace("_", " "): value for key, value in changes.items()}
    names = [*AXES, *(f"{axis}2" for axis in AXES)][: len(samples)] + ["MicL"] * bool(mic)
    rows = [
        names,
        *([f"{x:.4f}" for x in row] for row in zip(*samples, *(mic or ())[1:], strict=True)),
    ]
    compact_entries = {key.replace(" ", ""): value for key, value in entries.items()}
    if layout == "csv":
        lines = [",".join(f'"{cell}"' for cell in row) for row in [*compact_entries.items(), *rows]]
    elif layout == "thor":
        lines = [f'"{key} : {value}"' for key, value in compact_entries.items()]
        lines += ["", "Waveform Data Channels", *("\t" + "\t".join(row) for row in rows)]
    else:
        lines = [f'"{key} : {value}"' for key, value in entries.items()]
        lines += ["", *("\t".join(f"{cell:<10}" for cell in row) for row in rows)]
    return "\n".join(lines) + "\n"


def format_vibracord(samples, rate=1024, clock=False):
    lines = ['"Serial number","VG1"', '"Date & Time","2024-03-21 / 23:59:59"', '"Time","2 s"']
    lines += ['"Pretrigger","250 ms"', f'"Sampling rate","{rate} sps"', "", '"Channel: 1","16 Hz"']
    names = ["Time", *(f"Channel {n} (mm/s)" for n in (1, 2, 3)), "Vector sum 1 (mm/s)"]
    lines += ["", "".join(f'"{name}",' for name in names)]
    for index, row in enumerate(samples.T):
        second = 59 + index / rate
        time = f"{'23:59' if second < 60 else '00:00'}:{second % 60:07.4f}"
        cells = [f"{x:.2f}" for x in (1000 * index / rate, *row, np.linalg.norm(row))]
        lines.append("".join(f'"{cell}",' for cell in [time if clock else cells[0], *cells[1:]]))
    return "\n\r".join(lines) + "\n\r"


def format_plain_table(samples, rate=1024, header=None, scale=1, delimiter=","):
    header = header or "Time (s),Tran (mm/s),Vert (mm/s),Long (mm/s)"
    rows = np.vstack([scale * (np.arange(samples.shape[1]) / rate - 0.25), samples]).T
    return "\n".join([header, *(delimiter.join(f"{x:.4f}" for x in row) for row in rows)]) + "\n"


def build_slow_half_cycle():
    """Return 12 mm/s at 64 Hz and then 6 mm/s at 8 Hz. DIN 4150 allows 16.4 and 5."""
    samples = build_components()
    samples[0] = build_burst(12, 64, cycles=40) + build_burst(6, 8, start=1, cycles=1)
    return samples


def write_file(directory, text, name="event.txt", encoding="utf-8"):
    path = directory / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path
