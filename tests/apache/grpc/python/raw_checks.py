"""Bad parameters and edge sizes for every call of the gRPC protocol.

Each check is a table. A row has a case, what came of it, what Apache's proxy gives, and what Ogive gives if it differs.
"""

import gzip
import hashlib
import sys
import time
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta

from checking import ON_PROXY, run
from raw_client import OK, Client, Fields, named

Table = list[tuple[str, object, object] | tuple[str, object, object, object]]

MIB = 1 << 20
HOUR = 3600
BAD_TOPICS = {"no name": "", "a space": "a b", "128 bytes": "t" * 128, "a system topic": "SCHEDULE_TOPIC_XXXX"}
BAD_GROUPS = {"no name": "", "a space": "a b", "256 bytes": "g" * 256, "a system group": "CID_RMQ_SYS_TRANS"}


def bad_topics(call: str, make: Callable[[Fields], object]) -> Table:
    return [(f"{call}, topic: {case}", make(named(name)), 40002) for case, name in BAD_TOPICS.items()]


def bad_groups(call: str, make: Callable[[Fields], object]) -> Table:
    return [(f"{call}, group: {case}", make(named(name)), 40003) for case, name in BAD_GROUPS.items()]


def from_now(seconds: int) -> Fields:
    return {"seconds": int(time.time()) + seconds}


def routes(c: Client) -> Table:
    return [
        ("a route", c.route(), OK),
        ("its queues", [(it.id, it.permission) for it in c.response.message_queues], [(id, 4) for id in range(4)]),
        ("its types", c.response.message_queues[0].accept_message_types, [1]),
        ("its address", c.response.message_queues[0].broker.endpoints.addresses, c.endpoints.addresses),
        ("a route, no endpoints", c.route(endpoints=None), OK),
        ("a route, unknown topic", c.route(topic=named(c.topic + "-unknown")), 40402, OK),
        ("a route, unknown topic of 127 bytes", c.route(topic=named(c.topic.ljust(127, "t"))), 40402, OK),
        *bad_topics("a route", lambda topic: c.route(topic=topic)),
        ("an assignment", c.assignment(), OK),
        ("its queues", [it.message_queue.id for it in c.response.assignments], [-1]),
        ("an assignment, unknown topic", c.assignment(topic=named(c.topic + "-other")), 40402),
        ("an assignment, unknown group", c.assignment(group=named(c.topic + "-unknown")), OK),
        *bad_topics("an assignment", lambda topic: c.assignment(topic=topic)),
        *bad_groups("an assignment", lambda group: c.assignment(group=group)),
    ]


def clients(c: Client) -> Table:
    unparsable = [{"topic": named(c.topic), "expression": {"type": "TAG", "expression": "||"}}]
    return [
        ("no client id", c.stranger(client_id=None).route(), 40017),
        ("a client id of 2,000 bytes", c.stranger(client_id="c" * 2000).route(), OK),
        ("a heartbeat before settings", c.heartbeat(), 40015, OK),
        ("a termination before settings", c.stranger().terminate(), 40015, OK),
        ("a consumer's settings", c.subscribe(), OK),
        ("their attempts", (policy := c.response.settings.backoff_policy).max_attempts, 2),
        # Ogive passes on the broker's delay levels.
        ("their first delays", [it.seconds for it in policy.customized_backoff.next][:3], [1, 5, 10], [1, 3, 1]),
        ("their batch size", c.response.settings.subscription.receive_batch_size, 32),
        ("their wait", c.response.settings.subscription.long_polling_timeout.seconds, 20),
        ("settings that claim order", c.subscribe(fifo=True), OK),
        ("their order", c.response.settings.subscription.fifo, False),
        ("a heartbeat", c.heartbeat(), OK),
        ("a heartbeat, bad group", c.heartbeat(group=named("a b")), 40003),
        ("a heartbeat, system group", c.heartbeat(group=named("CID_RMQ_SYS_TRANS")), 40003),
        ("a heartbeat, no group", c.heartbeat(group=None), 40003, OK),
        ("a termination, bad group", c.terminate(group=named("a b")), 40003, OK),
        ("a termination", c.subscribe() and c.terminate(), OK),
        ("a producer's settings", c.publish(), OK),
        ("their largest body", c.response.settings.publishing.max_body_size, 4 * MIB),
        ("their attempts", c.response.settings.backoff_policy.max_attempts, 3),
        ("a producer's heartbeat", c.heartbeat(group=None, client_type="PRODUCER"), OK),
        ("a producer's termination", c.terminate(group=None), OK),
        ("settings, no topics", c.stranger().settings(client_type="PRODUCER", publishing={}), OK),
        ("settings, neither kind", c.stranger().settings(client_type="PRODUCER"), "INVALID_ARGUMENT"),
        ("settings, bad topic", c.stranger().publish("a b"), "INVALID_ARGUMENT"),
        ("settings, bad group", c.stranger().subscribe(group=named("a b")), "INVALID_ARGUMENT"),
        ("settings, bad filter", c.stranger().subscribe(subscriptions=unparsable), "INVALID_ARGUMENT", OK),
        ("settings, unknown group", c.stranger().subscribe(group=named(c.topic + "-unknown")), "INVALID_ARGUMENT", OK),
        ("settings, unknown language", c.stranger(language="COBOL").publish(), "INTERNAL", OK),
        ("settings, no client id", c.stranger(client_id=None).publish(), 40017, "INVALID_ARGUMENT"),
    ]


def unused_calls(c: Client) -> Table:
    methods = ["PullMessage", "UpdateOffset", "GetOffset", "QueryOffset", "Unknown"]
    return [
        *[(method, c.call_with_bytes(method, b""), "UNIMPLEMENTED") for method in methods],
        ("a lite subscription", c.call("SyncLiteSubscription", **c.names()), 40002, "UNIMPLEMENTED"),
        ("bytes that are no request", c.call_with_bytes("Heartbeat", b"\xff\xff\xff"), "UNKNOWN", 40000),
        ("a name that is not UTF-8", c.call_with_bytes("QueryRoute", b"\x0a\x03\x12\x01\xff"), "UNKNOWN", 40000),
        ("a route after those", c.route(), OK),
    ]


def sends(c: Client) -> Table:
    def properties(count: int) -> dict[str, str]:
        return {f"name{number}": "value" for number in range(count)}

    return [
        ("a send", c.send(message_id="AB" * 17), OK),
        ("its entry", [(it.status.code, it.message_id, it.offset) for it in c.response.entries], [(OK, "AB" * 17, 0)]),
        ("no message", c.send_batch(), 40016),
        *bad_topics("a send", lambda topic: c.send(topic=topic)),
        ("an unknown topic", c.send(topic=named(c.topic + "-unknown")), 40014, OK),
        ("an empty body", c.send(body=b""), 41302),
        ("a body of 1 byte", c.send(body=b"1"), OK),
        ("a body of 4 MiB", c.send(body=bytes(4 * MIB)), OK),
        ("a body of 4 MiB and 1 byte", c.send(body=bytes(4 * MIB + 1)), 41301),
        ("a body of 40 MiB", c.send(body=bytes(40 * MIB)), 41301, "RESOURCE_EXHAUSTED"),
        ("no id", c.send(message_id=""), 40009),
        ("a blank id", c.send(message_id=" "), 40009),
        ("an id with a separator", c.send(message_id="a\x02b"), OK, 40009),
        ("an empty tag", c.send(tag=""), OK),
        ("a blank tag", c.send(tag=" "), 40004),
        ("a tag with a bar", c.send(tag="a|b"), 40004),
        ("a tag with a control character", c.send(tag="a\x01"), 40004),
        ("an empty key", c.send(keys=[""]), OK),
        ("a blank key", c.send(keys=[" "]), 40005),
        ("a key with a space", c.send(keys=["a b"]), OK),
        ("a key with a control character", c.send(keys=["a\n"]), 40005),
        ("a system property", c.send(user_properties={"DELAY": "1"}), 40007),
        ("a name with a control character", c.send(user_properties={"a\x01": "b"}), 40007),
        ("a value with a control character", c.send(user_properties={"a": "b\x02"}), 40007),
        ("an empty name", c.send(user_properties={"": "b"}), OK, 40007),
        ("an empty value", c.send(user_properties={"a": ""}), OK),
        ("128 properties", c.send(user_properties=properties(128)), OK),
        ("129 properties", c.send(user_properties=properties(129)), 43101),
        ("16 KiB of properties", c.send(user_properties={"a": "b" * 16383}), OK),
        ("those and a tag", c.send(user_properties={"a": "b" * 16383}, tag="c"), 43101),
        ("a trace context with a separator", c.send(trace_context="a\x02b"), OK, 40000),
        ("a trace context of 40,000 bytes", c.send(trace_context="t" * 40_000), 50001, 40000),
        ("a born host with a separator", c.send(born_host="a\x02b"), OK, 40000),
        ("a born time out of range", c.send(born_timestamp={"seconds": 1 << 62}), OK),
        ("a wrong digest", c.send(body_digest={"type": "MD5", "checksum": "00"}), OK),
        ("no encoding", c.send(body_encoding=0), OK),
        ("a queue that is not there", c.send(queue_id=99), OK),
        ("a group, on a normal topic", c.send(message_group="a"), 40014),
        ("a time, on a normal topic", c.send(delivery_timestamp=from_now(60)), 40014),
        ("a transaction, on a normal topic", c.send(message_type="TRANSACTION"), 40014),
        ("a priority", c.send(message_type="PRIORITY", priority=1), 40014, 50100),
        ("a lite topic", c.send(message_type="LITE", lite_topic="a"), 40014, 50100),
    ]


def batches(c: Client) -> Table:
    c.subscribe()
    sent = {f"body {number}".encode(): f"ID{number}" for number in range(3)}
    return [
        ("a batch", c.send_batch(*[c.message(body=body, message_id=id) for body, id in sent.items()]), OK),
        ("its entries", len(c.response.entries), 1, 3),
        ("what is received", {it.body: it.system_properties.message_id for it in c.take(3)}, sent),
        ("two topics", c.send_batch(c.message(), c.message(topic=named("other"))), 40016),
        ("one bad message", c.send_batch(c.message(), c.message(tag="a|b")), 40004),
        ("what that has stored", c.receive(), 40401),
        ("1,000 messages", c.send_batch(*[c.message() for _ in range(1000)]), OK),
        ("6 MiB in all", c.send_batch(*[c.message(body=bytes(3 * MIB)) for _ in range(2)]), 50001, 41301),
    ]


def compressed(c: Client) -> Table:
    c.subscribe()
    body = b"compressed" * 1000
    sent = c.send(body=gzip.compress(body), body_encoding="GZIP")
    [message] = c.take(1)
    encoding, digest = message.system_properties.body_encoding, message.system_properties.body_digest
    return [
        ("a gzip body", sent, OK),
        ("its encoding", encoding, 2, 1),
        ("it is the same", (gzip.decompress(message.body) if encoding == 2 else message.body) == body, True),
        ("its digest", (digest.type, digest.checksum), (2, hashlib.md5(message.body).hexdigest().upper())),
    ]


def badly_compressed(c: Client) -> Table:
    return [
        ("a body that is not gzip", c.send(body_encoding="GZIP"), OK, 40016),
        ("one that unpacks to 64 MiB", c.send(body=gzip.compress(bytes(64 * MIB), 1), body_encoding="GZIP"), OK, 41301),
    ]


def fifo_sends(c: Client) -> Table:
    c.subscribe()
    groups = ["a", "b", "c", "d", "order-1"]
    sent = [c.send(message_group=group) for group in groups]
    queues = {}
    for message in c.take(len(groups)):
        queues[message.system_properties.message_group] = message.system_properties.queue_id
        c.ack(message.system_properties.receipt_handle)
    return [
        ("five groups", sent, [OK] * 5),
        ("their queues", [queues[group] for group in groups], [0, 0, 2, 1, 3]),
        ("settings that claim no order", c.subscribe(fifo=False), OK),
        ("their order", c.response.settings.subscription.fifo, True),
        ("an assignment", c.assignment(), OK),
        ("its queues", [it.message_queue.id for it in c.response.assignments], [0, 1, 2, 3]),
        ("no group", c.send(), 40014),
        ("a blank group", c.send(message_group=" "), 40006),
        ("a group with a control character", c.send(message_group="a\x01"), 40006),
        ("a group of 63 bytes", c.send(message_group="g" * 63), OK),
        ("a group of 64 bytes", c.send(message_group="g" * 64), 40006),
        ("a group and 16 KiB of properties", c.send(message_group="a", user_properties={"a": "b" * 16383}), OK),
        ("a batch of two groups", c.send_batch(c.message(message_group="a"), c.message(message_group="c")), OK),
    ]


def delay_sends(c: Client) -> Table:
    assert c.send(delivery_timestamp=from_now(HOUR)) == OK
    handle = c.response.entries[0].recall_handle
    return [
        ("no time", c.send(), 40014),
        ("a time in the past", c.send(delivery_timestamp=from_now(-HOUR)), OK),
        ("24 hours ahead", c.send(delivery_timestamp=from_now(24 * HOUR - 1)), OK),
        ("25 hours ahead", c.send(delivery_timestamp=from_now(25 * HOUR)), 40012, OK),
        ("a year ahead", c.send(delivery_timestamp=from_now(365 * 24 * HOUR)), 40012),
        ("a time out of range", c.send(delivery_timestamp={"seconds": 1 << 62}), 50001, 40012),
        ("a time before 1970", c.send(delivery_timestamp={"seconds": -1}), OK),
        ("a batch", c.send_batch(*[c.message(delivery_timestamp=from_now(HOUR)) for _ in range(2)]), 50001, OK),
        *bad_topics("a recall", lambda topic: c.recall(handle, topic=topic)),
        ("a recall, unknown topic", c.recall(handle, topic=named(c.topic + "-unknown")), 40014, 40402),
        ("a recall, no handle", c.recall(""), 50001),
        ("a recall, bad handle", c.recall("not a handle"), 50001),
        ("a recall", c.recall(handle), OK),
        ("a second recall", c.recall(handle), OK),
    ]


def transaction_sends(c: Client) -> Table:
    def half(**fields: object) -> Fields:
        assert c.send(message_type="TRANSACTION", **fields) == OK
        return {"message_id": c.response.entries[0].message_id, "transaction_id": c.response.entries[0].transaction_id}

    def recovery(seconds: int) -> Fields:
        return {"message_type": "TRANSACTION", "orphaned_transaction_recovery_duration": timedelta(seconds=seconds)}

    c.subscribe()
    ids = half(body=b"committed")
    return [
        ("no transaction", c.send(), 40014),
        ("recovery after 1 hour", c.send(**recovery(HOUR)), OK),
        ("recovery after more", c.send(**recovery(HOUR + 1)), 40000),
        ("a negative recovery time", c.send(**recovery(-1)), OK, 40000),
        *bad_topics("an end", lambda topic: c.end_transaction(ids, topic=topic)),
        ("an end, no transaction id", c.end_transaction(ids, transaction_id=""), 40008),
        ("an end, unknown ids", c.end_transaction(ids, transaction_id="unknown", message_id="unknown"), 50001, 40008),
        ("an end, no resolution", c.end_transaction(half(), resolution=0), OK),
        ("a rollback", c.end_transaction(half(), resolution="ROLLBACK"), OK),
        ("a commit", c.end_transaction(ids), OK),
        ("a second commit", c.end_transaction(ids), 50001, OK),
        ("what is received", [it.body for it in c.take(1, batch_size=32)], [b"committed"]),
        ("with a time", c.send(message_type="TRANSACTION", delivery_timestamp=from_now(60)), 40000),
        ("a batch", c.send_batch(*[c.message(message_type="TRANSACTION") for _ in range(2)]), 50001, OK),
    ]


def receives(c: Client) -> Table:
    def with_message(deadline: float | None = 60, **fields: object) -> object:
        assert c.send() == OK
        return c.receive(deadline, long_polling_timeout=timedelta(seconds=20), **fields)

    def short_deadline() -> object:
        # A busy machine may miss it.
        outcomes = (with_message(4) for _ in range(10))
        return next(outcome for outcome in outcomes if outcome != "DEADLINE_EXCEEDED")

    def invisible(seconds: float) -> object:
        return with_message(invisible_duration=timedelta(seconds=seconds))

    c.subscribe()
    return [
        ("nothing there", c.receive(), 40401),
        ("a negative wait", c.receive(long_polling_timeout=timedelta(seconds=-1)), 40401),
        ("a message", with_message(), OK),
        ("a deadline of 4 s", short_deadline(), 40018, OK),
        ("no deadline", with_message(None), 50001, OK),
        ("no settings", c.send() and c.stranger().receive(), 50001, OK),
        *bad_topics("a receive", lambda topic: c.receive(message_queue=c.queue(topic["name"]))),
        *bad_groups("a receive", lambda group: c.receive(group=group)),
        ("an unknown topic", c.receive(message_queue=c.queue(c.topic + "-unknown")), 50001, 40402),
        ("an unknown group", c.receive(group=named(c.topic + "-unknown")), OK),
        ("an unknown broker", with_message(message_queue=c.queue(broker="unknown")), OK),
        ("no broker", with_message(message_queue=c.queue(broker="")), OK),
        ("no filter", with_message(filter_expression=None), OK),
        ("a tag filter with no tag", c.receive(filter_expression={"type": "TAG", "expression": "||"}), 40010),
        ("a bad SQL filter", c.receive(filter_expression={"type": "SQL", "expression": "a >"}), 50001, 40010),
        ("no invisible time", with_message(invisible_duration=None), 40011),
        ("a negative one", invisible(-1), 40011),
        ("one of 12 hours", invisible(12 * HOUR), OK),
        ("a longer one", invisible(12 * HOUR + 1), 40011),
        ("none, with renewal", with_message(invisible_duration=None, auto_renew=True), OK),
        ("a batch size of 0", with_message(batch_size=0), 40401, OK),
        ("a negative one", with_message(batch_size=-1), 50001, OK),
        ("one of 33", with_message(batch_size=33), OK),
        ("an invisible time of 10 s", invisible(10), OK),
        ("a shorter one", invisible(9.999), 40011, OK),
    ]


def handles_dead_letter(c: Client) -> Table:
    def bad_requests(name: str, call: Callable[..., object]) -> Table:
        return [
            *bad_topics(name, lambda topic: call(handle, topic=topic)),
            *bad_groups(name, lambda group: call(handle, group=group)),
            (f"{name}, no handle", call(""), 50001, 40013),
            (f"{name}, bad handle", call("not a handle"), 50001, 40013),
        ]

    def seconds(count: int) -> Fields:
        return {"invisible_duration": timedelta(seconds=count)}

    def expired() -> str:
        assert c.change(c.handle(), invisible_duration=timedelta(milliseconds=1)) == OK
        time.sleep(1)
        return str(c.response.receipt_handle)

    c.subscribe()
    handle = c.handle()
    return [
        *bad_requests("an ack", c.ack),
        *bad_requests("a change", c.change),
        *bad_requests("a forward", c.forward),
        ("an ack, unknown topic", c.ack(handle, topic=named(c.topic + "-unknown")), 50001, 40402),
        ("a change, unknown topic", c.change(handle, topic=named(c.topic + "-unknown")), 50001, 40402),
        ("a forward, unknown topic", c.forward(handle, topic=named(c.topic + "-unknown")), OK, 40402),
        ("an ack of nothing", c.ack(), 50001, 40000),
        ("an ack", c.ack(handle := c.handle()), OK),
        ("a second ack", c.ack(handle), OK),
        ("a change after the ack", c.change(handle), OK, 40013),
        ("a good and a bad ack", c.ack(c.handle(), "not a handle"), 30000),
        ("a negative time", c.change(handle := c.handle(), **seconds(-1)), 40011),
        ("over 12 hours", c.change(handle, **seconds(12 * HOUR + 1)), 40011),
        ("12 hours", c.change(handle, **seconds(12 * HOUR)), OK),
        ("an ack with the new handle", c.ack(c.response.receipt_handle), OK),
        ("a forward", c.forward(handle := c.handle()), OK),
        ("a second forward", c.forward(handle), OK),
        ("an ack after its time", c.ack(handle := expired()), 40013),
        ("a change after its time", c.change(handle), 40013),
        ("a forward after its time", c.forward(handle), OK, 40013),
    ]


TABLES = [
    routes,
    clients,
    unused_calls,
    sends,
    batches,
    compressed,
    badly_compressed,
    fifo_sends,
    delay_sends,
    transaction_sends,
    receives,
    handles_dead_letter,
]


def judge(table: Callable[[Client], Table]) -> Callable[[str, str], None]:
    def check(endpoint: str, topic: str) -> None:
        with closing(Client(endpoint, topic)) as client:
            rows = [(case, actual, expected[0 if ON_PROXY else -1]) for case, actual, *expected in table(client)]
        wrong = [f"\n{case}: expected {right!r}, got {actual!r}" for case, actual, right in rows if actual != right]
        assert not wrong, "".join(wrong)

    return check


if __name__ == "__main__":
    sys.exit(0 if run({table.__name__: judge(table) for table in TABLES}) else 1)
