"""What a caller remembers stays within a size, and is its own."""

from outlay.formats.memory import BoundedTable, Memory
from tests.formats.exchanges import Exchange, conversation, user

LONG = "word " * 10_000


def test_a_table_forgets_the_oldest_and_refuses_what_cannot_fit():
    table = BoundedTable(100_000)
    for key in range(100):
        table.put(key, f"value {key}", 10_000)
    table.put("huge", "value", 100_000)
    assert table.used_bytes <= 100_000
    assert [table.get(key) for key in (0, 99, "huge")] == [None, "value 99", None]


def test_popping_an_entry_frees_its_room():
    table = BoundedTable(100_000)
    table.put("key", "value", 10_000)
    assert [table.pop("key"), table.pop("key")] == ["value", None]
    assert table.used_bytes == 0


def test_one_callers_bills_do_not_bound_anothers_requests():
    mine, theirs = Memory(), Memory()
    Exchange("chat", conversation("chat", LONG), memory=mine).billed(9_000)
    longer = conversation("chat", LONG, "Ok", "Next")
    assert Exchange("chat", longer, memory=mine).bound < 9_200
    assert Exchange("chat", longer, memory=theirs).bound > len(LONG)
    mine.clear()
    assert Exchange("chat", longer, memory=mine).bound > len(LONG)


def test_one_caller_does_not_learn_the_tools_of_anothers_thread():
    mine, theirs = Memory(), Memory()
    first = {"messages": [user("Hi")], "thread": {"type": "create"}, "tools": [{"name": "pay"}]}
    Exchange("messages", first, memory=mine).billed(10, id="msg_1")
    second = {"messages": [user("More")], "thread": {"previous_message_id": "msg_1"}}
    assert Exchange("messages", second, memory=mine).offered_tools == ["pay"]
    assert Exchange("messages", second, memory=theirs).offered_tools == ["*"]


def test_a_table_that_has_miscounted_recovers():
    table = BoundedTable(100_000)
    table.put("first", "value", 10_000)
    table.used_bytes += 90_000
    for key in ("lost", "kept"):
        table.put(key, "value", 10_000)
    assert [table.get("lost"), table.get("kept"), table.used_bytes] == [None, "value", 10_512]
