"""A turn's detail view has the same index as its list row."""

import random

from tests.support.spans import build_simple_turn


def test_turn_detail_index_equals_listed_index(product):
    rng = random.Random(1)
    minutes = [rng.choice([0, 0, 1, 2, 50, 200]) + rng.randrange(3) for _ in range(14)]

    def send(batch):
        product.owner.send_spans(
            [span for minute in batch for span in build_simple_turn("conv", minute).spans]
        )

    def check(first):
        rows = product.owner.get_rows()
        opened = [product.owner.get_turn(row["id"])["turn_index"] for row in rows]
        assert opened == [row["turn_index"] for row in rows] == list(range(first, 14))

    minutes.sort()
    send(minutes[:4])
    product.advance_clock(days=20)
    send(minutes[4:])
    check(0)
    product.advance_clock(days=15)
    check(4)
