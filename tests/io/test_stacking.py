import blastwise as bw


def test_bare_limit_has_unit_of_its_own_table(read):
    text = "Monitor,PPV (in/s),Limit\nA,0.1,0.5\n\nMonitor,PPV (mm/s),Limit\nB,12,5\n"
    assert bw.check(read(text, units="us")).readings["status"].tolist() == ["passes", "exceeds"]
