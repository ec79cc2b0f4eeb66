import msgspec
import pytest

from holodeck.journal.records import Cleared, decode


def test_an_unknown_record_is_passed_over_only_if_it_says_that_it_may_be():
    assert decode(b'[{"type":"later","skippable":true},{"type":"cleared"}]') == [Cleared()]
    for body in (b'[{"type":"later"}]', b'[{"type":"text","skippable":true}]'):
        with pytest.raises(msgspec.ValidationError):
            decode(body)
