"""``blastwise waveform``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from blastwise.cli.check import EXIT_STATUS, LimitQuantity
from blastwise.cli.output import Json, print_result
from blastwise.cli.reading import ReadingOptions, parse_pairs
from blastwise.files import reject_input_overwrite
from blastwise.report.export import export, require_format


def command(
    file: Annotated[Path, Parameter(help="A seismograph's export, or a table of samples.")],
    /,
    *,
    limit: Annotated[
        str | None,
        Parameter(help="A value such as 5mm/s, a name from `blastwise limits`, or a permit file."),
    ] = None,
    limit_quantity: LimitQuantity = None,
    rate: Annotated[
        float | None, Parameter(help="Samples a second, for a table that has no times.")
    ] = None,
    output: Annotated[
        Path | None,
        Parameter(
            name=["--output", "-o"], help="Also write an .html, .pdf, .svg, .png, .csv or .xlsx."
        ),
    ] = None,
    json: Json = False,
    reading: ReadingOptions | None = None,
) -> int:
    """Measure a seismograph's waveform, and judge every half cycle."""
    from blastwise.io.waveform import read_waveform
    from blastwise.limits import check
    from blastwise.report.waveform import WaveformPresenter

    if output:
        require_format(WaveformPresenter, output)

    reading = reading or ReadingOptions()
    waveform = read_waveform(
        file,
        rate=rate,
        sheet=reading.sheet,
        columns=parse_pairs("column", "ROLE=HEADER", reading.column),
        units=reading.units,
        unit=parse_pairs("unit", "ROLE=UNIT", reading.unit),
        encoding=reading.encoding,
        decimal=reading.decimal,
        ignore=reading.ignore,
    )
    compliance = None
    if limit is not None or reading.monitors:
        records = reading.read(waveform)  # type: ignore[arg-type]
        compliance = check(records, limit, limit_quantity=limit_quantity)
    if output:
        reject_input_overwrite([output], [file, reading.blast_log, reading.monitors, limit])
        output = export(waveform, output, limit=compliance)
    print_result(WaveformPresenter(waveform, limit=compliance), json=json, written=output)
    if compliance:
        return EXIT_STATUS[compliance.verdict]
    return EXIT_STATUS["cannot_compare"] if waveform.doubts else 0
