from rst.results.settings import in_order, spread_out, told_apart


def test_a_label_leaves_out_what_the_kind_of_teacher_implies():
    scratch = ("rst", {"teacher.name": "scratch", "teacher.schedule.epochs": 10})
    pretrained = ("rst", {"teacher.name": "pretrained"})
    assert told_apart([scratch, pretrained]) == ["rst (teacher.name=scratch)", "rst (teacher.name=pretrained)"]
    longer = ("rst", scratch[1] | {"teacher.schedule.epochs": 20})
    assert len(set(told_apart([scratch, pretrained, longer]))) == 3


def test_values_sort_as_a_reader_expects():
    ordered = [None, 0.5, 3, 10, "WRN-28-4", "WRN-28-10", "auto"]
    assert sorted(["WRN-28-10", 10, "auto", None, 3, "WRN-28-4", 0.5], key=in_order) == ordered


def test_thinning_keeps_the_ends():
    assert [spread_out(range(9), most) for most in (1, 3, 20)] == [[8], [0, 4, 8], list(range(9))]
