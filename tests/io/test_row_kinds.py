import pytest

PLAN = "Blast,Charge (kg),Distance (m)\nA,10,100\nB,20,200\nC,30,300\n"
RECEPTORS = "Name,Distance (m),Limit (mm/s)\nSchool,300,5\nFarm,200,10\nBarn,400,10\n"


@pytest.mark.parametrize(
    "text",
    [
        "Charge,Distance\n10,100\n20,200\n30,300\n60,600\n",
        "Charge,Distance\n10,100\n20,200\n30,300\n\n20,200\n",
        "Charge,Distance,PPV\n10,100,3\n20,200,2\n30,300,1\n\n20,200,\n",
        "Blast,Charge,Distance\nMin,10,100\nMax,30,300\nAverage,20,200\n",
        PLAN + ",30,300\n",
        PLAN + "Average,25,200\n",
        RECEPTORS + "Range,50,15\n",
        RECEPTORS + "Total,80,5\n",
        RECEPTORS + "St Mary's Primary School,,\n",
        RECEPTORS + "\nChurch,,\n",
        RECEPTORS + "*Church,,osmre\n",
        "Name,Distance,Frequency\nA,100,10\nB,200,20\nC,300,30\nD,600,60\n",
        "Name,Distance,Notes\nSchool,300,x\nTotal station,100,\nFarm,200,\nMax,200,\n",
    ],
)
def test_list_rows_are_not_classified_as_summary_or_note(read, text):
    assert len(read(text)) == len([line for line in text.splitlines() if line]) - 1


def test_column_mapped_to_limit_is_not_measurement(read):
    text = RECEPTORS.replace("Limit", "Max PPV") + "Range,50,15\n"
    assert read(text, columns={"limit": "Max PPV"}).table["distance"].min() == 50


def test_period_headings_and_signatures_are_dropped(read):
    rows = "March\n2025-03-01,A,1\nApril 2025\n2025-04-01,A,2\n"
    footer = "\nNumber of blasts,,2\nChecked by J Smith,2025-05-01\n"
    assert read(f"Date,Monitor,PPV (mm/s)\n{rows}{footer}").table["ppv"].tolist() == [1, 2]


def test_form_numbering_rows_are_dropped(read):
    rows = "1,2,3,4\n1,300,50,1.5\n2,310,50,2.5\n3,,,\n4,,,\n"
    assert read(f"No,Distance,Charge,PPV (mm/s)\n{rows}").table["ppv"].tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    "text",
    [
        "Monitor,Distance,PPV\nMax,100,9\nHill,200,4\nMax,300,2\n",
        "Receptor,Distance,Limit\nHill,100,5\nFarm,200,5\nTotal filling station,300,\n",
        "Charge,Distance,PPV\n10,100,1\n20,200,2\n30,300,3\n30,300,3\n",
        "Monitor,Distance,PPV\nHill,100,9\nMax,300,20\n",
        "Blast,Rock,Burden\n1,good,3\n2,average,4\n3,average,5\n",
        "Distance,PPV\n100,9\n,fault\n200,3\n",
        "Blast,Distance,PPV\nA,100,9\nB,,\nC,N/A,-\n",
    ],
)
def test_data_rows_are_not_classified_as_summaries(read, text):
    assert len(read(text)) == text.count("\n") - 1
