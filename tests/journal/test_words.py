"""What a text is found by, in many scripts."""

import pytest

from holodeck.journal.words import sought, words_of
from holodeck.store.protocol import Query


def finds(query, text):
    return any(sought(query)) and Query(*sought(query)).matches(words_of(text))


@pytest.mark.parametrize(
    ("text", "found_by", "not_by"),
    [
        ("Two REFUNDS, order_42.", ["refund", "42 two", "order"], ["fund", "4", "two three"]),
        (
            "Café Straße İstanbul \u0131l\u0131k",
            ["cafe", "CAFE\u0301", "strasse", "istanbul", "ILIK"],
            [],
        ),
        ("\uff28\uff45\uff4c\uff4c\uff4f ﬁnal ｶﾀｶﾅ", ["hello", "final", "カタカナ"], []),
        ("soft\u00adhyphen", ["softhyphen"], ["hyphen"]),
        ("Заказ отправлен", ["заказ", "ОТПРАВ"], ["правлен"]),
        ("我想退货iPhone15手机。", ["退货", "货", "我想退货", "iphone 手机"], ["货退", "退款"]),
        ("東京でコーヒーを飲みました", ["東京", "コーヒー", "飲み"], ["京都", "コピー"]),
        ("서울에서 만나요", ["서울", "만나"], ["부산"]),
        ("ฉันต้องการคืนสินค้าน้ำดื่ม", ["สินค้า", "คืน", "น้ำ", "ต้องการ"], ["ราคา", "คนสินค้า", "ค่า"]),
        ("मुझे किताबें चाहिए", ["किताब", "मुझे"], ["कुतुब"]),
        ("أريد الْكِتَاب", ["كتاب", "اريد"], ["قلم"]),
        ("וּבַסֵּפֶר", ["ספר"], ["ספל"]),
        ("x" * 100, ["x" * 100, "xxx"], ["xx"]),
        ('a "b" OR c* -d \ud800', ['"b', "or", "c*", "-d"], ["*", '"', "%", "e OR a", "😀"]),
    ],
)
def test_a_text_is_found_by_its_words(text, found_by, not_by):
    assert [query for query in found_by + not_by if finds(query, text)] == found_by


def test_the_fast_way_for_ascii_splits_as_the_general_one():
    text = "".join(f"{chr(code)}Ab{code}" for code in range(128))
    assert words_of(f"{text} é") == words_of(text) | {"e"}
