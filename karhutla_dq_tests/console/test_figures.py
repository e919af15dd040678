"""A figure on a page has the digits that were signed."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from karhutla_dq.console.band_chart import band_chart
from karhutla_dq.console.figures import PAGE_ROWS, Grid, share_of, sheets_of
from karhutla_dq.formats.controls.baseline import Band
from karhutla_dq.formats.controls.usual import Judged
from karhutla_dq.protocol.report_diff import FigureChange


def test_numbers_keep_every_digit_and_keys_years_and_text_are_not_grouped():
    exact = [Decimal("-12345678901234567890123456.78"), Decimal("-0.50"), None]
    columns = {"id": [1234567, 2, 3], "total": exact, "n": [2024, 2**63 - 1, 0], "x": [1e22, float("nan"), 1234.5]}
    assert Grid.of(pa.table(columns | {"code": ["0012345", "NULL", ""]}).to_reader(), ["ID"]).rows == [
        ["1234567", "-12,345,678,901,234,567,890,123,456.78", "2024", "1e+22", "0012345"],
        ["2", "-0.50", "9,223,372,036,854,775,807", "nan", "NULL"],
        ["3", None, "0", "1,234.5", ""],
    ]


@pytest.mark.parametrize(
    ("written", "value", "shown", "in_full"),
    [
        (
            "#,##0.00",
            Decimal("1234567890123456789012345678.5"),
            "1,234,567,890,123,456,789,012,345,678.50",
            None,
        ),
        ('"Rp" #,##0', Decimal("-1250.50"), "-Rp 1,251", "-1,250.50"),
        ("#,##0.00;[Red](#,##0.00)", -1250, "(1,250.00)", None),
        ("#,##0;[Red]#,##0", -1250, "1,250", "-1250"),
        ('#,##0_);(#,##0);"-";@', 0, "-", None),
        ("0;;", -5, "", "-5"),
        ("0.0%", 0.125, "12.5%", None),
        ("0.0%", 0.12345, "12.3%", "0.12345"),
        ('0.0"%"', 12, "12.0%", None),
        ('#,##0.0,," m"', 2_500_000, "2.5 m", "2,500,000"),
        ("0.00", -0.001, "0.00", "-0.001"),
        ("000000", 42, "000042", None),
        ("[$€-407]0.0#", 3, "€3.0", None),
        ("0.00E+00", 12345, "12,345", None),
        ("[>100]0;0.0", 12345, "12,345", None),
        ("0.00", float("nan"), "nan", None),
        ("d mmm yyyy", date(2024, 1, 31), "2024-01-31", None),
    ],
)
def test_a_format_is_followed_and_what_it_hides_is_shown_beside_it(written, value, shown, in_full):
    grid = Grid.of(pa.table({"N": [value, None]}).to_reader(), [], {"n": written})
    assert grid.rows == [[shown], [None]] and grid.in_full == ({(0, 0): in_full} if in_full else {})


@pytest.mark.parametrize(
    ("old", "difference", "share"), [("-200", "+50", "+25.0%"), ("0.00", "+1", ""), ("1000000", "-1", "under 0.1%")]
)
def test_a_change_is_a_share_of_the_old_figures_size(old, difference, share):
    assert share_of(FigureChange(column="n", old=old, new="1", difference=difference)) == share


def test_pages_follow_each_other_across_row_groups_and_stop_at_the_last(tmp_path):
    total = 51 * PAGE_ROWS + 7
    pq.write_table(pa.table({"n": list(map(str, range(total)))}), tmp_path / "result.parquet", row_group_size=333)
    pages = [next(sheets_of(tmp_path, {}, 0, number)) for number in range(1, 54)]
    assert [int(n) for page in pages[:-1] for (n,) in page.grid.rows] == list(range(total))
    assert pages[-1] == pages[-2]


@pytest.mark.parametrize(("value", "band"), [(0, (0, 0)), (-5e15, (-6e15, -1e15)), (1e-7, (0, float("inf")))])
def test_a_chart_holds_a_flat_a_huge_or_a_tiny_series(value, band):
    chart = band_chart([Judged(date(2024, 1, day), value, Band(*band)) for day in (1, 2)])
    labels = [float(label.replace(",", "")) for _, label in chart.levels]
    assert labels == sorted(set(labels)) and len(chart.bands) == 1
    assert labels[-1] - chart.marks[0].y / 100 * (labels[-1] - labels[0]) == pytest.approx(value, rel=1e-3, abs=0)
