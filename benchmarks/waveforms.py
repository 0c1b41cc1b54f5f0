"""Check a directory of 500 synthetic exports of 15,000 samples. The target is 15 s and 500 MB."""

import io
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

EXPORTS, SAMPLES, RATE = 500, 15_000, 4096
AXES = ("Tran", "Vert", "Long")


def simulate_export(rng: np.random.Generator) -> str:
    """Return one event in Instantel's ASCII layout, with {day} and {hour} placeholders."""
    time = (np.arange(SAMPLES) / RATE - 0.5).clip(0)
    amplitudes, frequencies = rng.uniform(1, 9, (4, 1)), rng.uniform(8, 60, (4, 1))
    waves = amplitudes * np.sin(2 * np.pi * frequencies * time) * np.exp(-3 * time)
    waves = (waves + rng.normal(0, 0.01, waves.shape)).round(3)
    entries = {
        "Event Type": "Full Waveform",
        "Serial Number": "UM00001",
        "Event Time": "{hour}:00:00",
        "Event Date": "March {day}, 2024",
        "Calibration": "January 5, 2024",
        "Pre-trigger Length": "-0.500 sec",
        "Sample Rate": f"{RATE} sps",
        "Units": "mm/s and Pa",
        **{f"{axis} PPV": f"{abs(waves[index]).max()} mm/s" for index, axis in enumerate(AXES)},
    }
    text = io.StringIO()
    text.writelines(f'"{key} : {value}"\n' for key, value in entries.items())
    np.savetxt(text, waves.T, "%-10.3f", "\t", header="\t".join([*AXES, "MicL"]), comments="\n")
    return text.getvalue()


def main() -> None:
    """Write the exports, and time the whole command in a process of its own."""
    rng = np.random.default_rng(0)
    texts = [simulate_export(rng) for _ in range(20)]
    with tempfile.TemporaryDirectory() as directory:
        for number in range(EXPORTS):
            text = texts[number % len(texts)].format(day=1 + number // 20, hour=1 + number % 20)
            Path(directory, f"{number:03}.TXT").write_text(text)
        command = [
            sys.executable,
            "-m",
            "blastwise",
            "check",
            directory,
            "--limit",
            "din4150-dwelling",
        ]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(*process.stdout.splitlines()[:2], process.stderr, sep="\n")
    print(f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
