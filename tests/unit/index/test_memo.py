"""Keeping costly answers."""

from wheelfarm_master.index.pacing import Memo


def test_only_a_costly_answer_is_kept_and_only_for_a_while():
    now = 0
    memo = Memo(lambda: now)

    def taking(seconds, answer):
        def compute():
            nonlocal now
            now += seconds
            return answer

        return compute

    assert memo.get("key", taking(0.2, "cheap")) == "cheap"
    assert memo.get("key", taking(1, "costly")) == "costly"
    now += 10
    assert memo.get("key", taking(1, "early")) == "costly"
    now += 10
    assert memo.get("key", taking(1, "late")) == "late"
