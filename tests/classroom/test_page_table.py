import pytest

from flashlib.classroom import figures


def test_the_figure_counts_a_shared_page_once_and_no_spare_entry():
    picture = figures.page_table([[5, 2, 7], [5, 0, 1], [3, 4, 6]], [10, 8, 3], 4, 8)
    assert "take 5 pages of the pool, where fixed capacities would take 9" in picture.alt


def test_the_figure_refuses_a_table_that_it_cannot_draw():
    with pytest.raises(ValueError, match="names page 8; the pool has pages 0 to 7"):
        figures.page_table([[8]], [1], 4, 8)
    with pytest.raises(ValueError, match="a fill for each row"):
        figures.page_table([[0]], [1, 1], 4, 8)
