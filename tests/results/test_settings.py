from rst.results.settings import in_order, spread_out


def test_values_sort_as_a_reader_expects():
    ordered = [None, 0.5, 3, 10, "WRN-28-4", "WRN-28-10", "auto"]
    assert sorted(["WRN-28-10", 10, "auto", None, 3, "WRN-28-4", 0.5], key=in_order) == ordered


def test_thinning_keeps_the_ends():
    assert [spread_out([*range(9)], most) for most in (1, 3, 20)] == [[8], [0, 4, 8], list(range(9))]
